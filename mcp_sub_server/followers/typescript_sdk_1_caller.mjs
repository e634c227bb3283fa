// A caller on the official TypeScript SDK 1.x: node typescript_sdk_1_caller.mjs URL-OR-PROGRAM
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";

// The SDK is the one installed in the current directory, wherever this file is.
const sdk = (path) => createRequire(`${process.cwd()}/`)(`@modelcontextprotocol/sdk/${path}.js`);
const library = "@modelcontextprotocol/sdk";
const folders = createRequire(`${process.cwd()}/`).resolve.paths(library);
const manifest = folders.map((folder) => `${folder}/${library}/package.json`).find(existsSync);
const version = manifest && JSON.parse(readFileSync(manifest, "utf8")).version;
console.log(JSON.stringify({ library, version, runtime: `Node.js ${process.versions.node}` }));

const target = process.argv.at(-1);
const transport = !target.includes("://")
  ? new (sdk("client/stdio").StdioClientTransport)({ command: target, env: process.env })
  : target.endsWith("/sse")
    ? new (sdk("client/sse").SSEClientTransport)(new URL(target))
    : new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(target));

const name = "get_review_status";
const show = (line) => console.log(JSON.stringify(line));
const exit = (code) => process.stdout.write("", () => process.exit(code));

function acceptDefaults({ params }) {
  const fields = Object.entries(params.requestedSchema.properties);
  return { action: "accept", content: Object.fromEntries(fields.map(([key, field]) => [key, field.default])) };
}

async function listTools(params, pagesLeft = 8) {
  const { tools, nextCursor: cursor } = await client.listTools(params);
  if (cursor === undefined) return tools;
  if (!pagesLeft) throw new Error("the list has no end");
  return [...tools, ...(await listTools({ cursor }, pagesLeft - 1))];
}

let tools; // undefined when they need listing
async function callUntilReviewed() {
  for (let calls = 0; calls < 6; calls++) {
    if (!tools) show({ tools: (tools = await listTools()).map((tool) => tool.name) });
    const tool = tools.find((tool) => tool.name === name);
    if (!tool) throw new Error(`${name} is not listed`);
    try {
      const params = { name, arguments: tool.inputSchema.examples?.[0] ?? {} };
      const { content } = await client.callTool(params, undefined, { onprogress() {} });
      const text = content.filter(({ type }) => type === "text").map(({ text }) => text).join("\n");
      show({ text });
      if (text.includes("status: reviewed")) return 0;
    } catch (error) {
      show({ error: String(error) });
    }
  }
  return 3;
}

const info = { name: "typescript-sdk-1-caller", version: "1.0.0" };
const client = new (sdk("client/index").Client)(info, { capabilities: { elicitation: { form: {} } } });
client.setRequestHandler(sdk("types").ElicitRequestSchema, acceptDefaults);
client.setNotificationHandler(sdk("types").ToolListChangedNotificationSchema, () => (tools = undefined));
client.onerror = (error) => show({ warning: String(error) });
setInterval(() => {}, 1e6); // or Node would exit with 13 when the SDK has nothing left to wait on
try {
  await client.connect(transport);
  const code = await callUntilReviewed();
  client.onerror = undefined;
  await client.close();
  exit(code);
} catch (error) {
  console.error(String(error));
  exit(3);
}
