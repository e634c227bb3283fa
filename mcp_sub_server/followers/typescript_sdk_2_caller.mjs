// A caller on the official TypeScript SDK 2.x: node typescript_sdk_2_caller.mjs URL-OR-PROGRAM
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";

// The SDK is the one installed in the current directory, wherever this file is.
const sdk = (path = "") => createRequire(`${process.cwd()}/`)(`@modelcontextprotocol/client${path}`);
const library = "@modelcontextprotocol/client";
const folders = createRequire(`${process.cwd()}/`).resolve.paths(library);
const manifest = folders.map((folder) => `${folder}/${library}/package.json`).find(existsSync);
const version = manifest && JSON.parse(readFileSync(manifest, "utf8")).version;
console.log(JSON.stringify({ library, version, runtime: `Node.js ${process.versions.node}` }));

const target = process.argv.at(-1);
const transport = target.includes("://")
  ? new (target.endsWith("/sse") ? sdk().SSEClientTransport : sdk().StreamableHTTPClientTransport)(new URL(target))
  : new (sdk("/stdio").StdioClientTransport)({ command: target, env: process.env });

const name = "get_review_status";
const show = (line) => console.log(JSON.stringify(line));
const exit = (code) => process.stdout.write("", () => process.exit(code));

function acceptDefaults({ params }) {
  const fields = Object.entries(params.requestedSchema.properties);
  return { action: "accept", content: Object.fromEntries(fields.map(([key, field]) => [key, field.default])) };
}

let tools; // undefined when they need listing
async function callUntilReviewed() {
  for (let calls = 0; calls < 6; calls++) {
    if (!tools) show({ tools: (tools = (await client.listTools()).tools).map((tool) => tool.name) });
    const tool = tools.find((tool) => tool.name === name);
    if (!tool) throw new Error(`${name} is not listed`);
    try {
      const params = { name, arguments: tool.inputSchema.examples?.[0] ?? {} };
      const { content } = await client.callTool(params, { onprogress() {} });
      const text = content.filter(({ type }) => type === "text").map(({ text }) => text).join("\n");
      show({ text });
      if (text.includes("status: reviewed")) return 0;
    } catch (error) {
      show({ error: String(error) });
    }
  }
  return 3;
}

const client = new (sdk().Client)(
  { name: "typescript-sdk-2-caller", version: "1.0.0" },
  {
    versionNegotiation: { mode: "auto" },
    capabilities: { elicitation: { form: {} } },
    listChanged: { tools: { autoRefresh: false, debounceMs: 0, onChanged: () => (tools = undefined) } },
  },
);
client.setRequestHandler("elicitation/create", acceptDefaults);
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
