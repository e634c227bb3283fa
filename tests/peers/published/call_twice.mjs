// Lists and calls twice with a JavaScript SDK: call_twice.mjs SDK URL...
// Each URL has a client of its own, and all run at once. Each step's result is printed as it comes.
const [sdk, ...urls] = process.argv.slice(2);
const name = "get_review_status";

async function official({ Client, StreamableHTTPClientTransport }, url, options) {
  const client = new Client({ name: "call-twice", version: "1" }, options);
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  await client.listTools();
  return () => client.callTool({ name, arguments: {} });
}

// Each connects and lists, and gives a function that makes the call.
const connect = {
  async "TypeScript 1"(url) {
    const client = await import("@modelcontextprotocol/sdk/client/index.js");
    const transport = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
    return official({ ...client, ...transport }, url);
  },
  async "TypeScript 2"(url) {
    return official(await import("@modelcontextprotocol/client"), url, { versionNegotiation: { mode: "auto" } });
  },
}[sdk];

setInterval(() => {}, 1e6); // or Node would exit when the SDK has nothing left to wait on
urls.forEach(async (url) => {
  const show = (text) => console.log(JSON.stringify([url, text]));
  const showError = (error) => show(`error: ${error.message}`);
  const call = await connect(url).catch(showError);
  for (let calls = 0; call && calls < 2; calls++) await call().then(({ content }) => show(content[0].text), showError);
});
