// Lists and calls three times with a JavaScript SDK: caller.mjs SDK URL...
// Each URL has a client of its own, and all run at once. Each step's result is printed as it comes.
const [sdk, ...urls] = process.argv.slice(2);
const name = "get_review_status";

async function official({ Client, StreamableHTTPClientTransport }, url, options) {
  const client = new Client({ name: "caller", version: "1" }, options);
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  await client.listTools();
  return () => client.callTool({ name, arguments: {} });
}

// Each connects and lists, and gives a function that makes the call.
const connect = {
  async "typescript-sdk-1"(url) {
    const client = await import("@modelcontextprotocol/sdk/client/index.js");
    const transport = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
    return official({ ...client, ...transport }, url);
  },
  async "typescript-sdk-2"(url) {
    return official(await import("@modelcontextprotocol/client"), url, { versionNegotiation: { mode: "auto" } });
  },
}[sdk];

setInterval(() => {}, 1e6); // or Node would exit when the SDK has nothing left to wait on
urls.forEach(async (url) => {
  const show = (result) => console.log(JSON.stringify([url, result]));
  const showError = (error) => show({ error: error.message });
  const call = await connect(url).catch(showError);
  const showText = ({ content }) => show({ text: content[0].text });
  for (let calls = 0; call && calls < 3; calls++) await call().then(showText, showError);
});
