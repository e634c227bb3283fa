// A caller on the AI SDK's MCP client: node ai_sdk_caller.mjs URL-OR-PROGRAM
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";

// The SDK is the one installed in the current directory, wherever this file is.
const sdk = (path = "") => createRequire(`${process.cwd()}/`)(`@ai-sdk/mcp${path}`);
const library = "@ai-sdk/mcp";
const folders = createRequire(`${process.cwd()}/`).resolve.paths(library);
const manifest = folders.map((folder) => `${folder}/${library}/package.json`).find(existsSync);
const version = manifest && JSON.parse(readFileSync(manifest, "utf8")).version;
console.log(JSON.stringify({ library, version, runtime: `Node.js ${process.versions.node}` }));

const target = process.argv.at(-1);
const newTransport = () => target.includes("://")
  ? { type: target.endsWith("/sse") ? "sse" : "http", url: target }
  : new (sdk("/mcp-stdio").Experimental_StdioMCPTransport)({ command: target, env: process.env });

const name = "get_review_status";
const show = (line) => console.log(JSON.stringify(line));
const exit = (code) => process.stdout.write("", () => process.exit(code));

function acceptDefaults({ params }) {
  const fields = Object.entries(params.requestedSchema.properties);
  return { action: "accept", content: Object.fromEntries(fields.map(([key, field]) => [key, field.default])) };
}

const hasExpired = (error) => error.statusCode === 404 && error.message.includes("The MCP session expired");

// The exit code, or undefined if the session has expired.
async function callUntilReviewed(client) {
  const tools = await client.tools(); // all pages
  show({ tools: Object.keys(tools) });
  if (!tools[name]) throw new Error(`${name} is not listed`);
  const { examples } = await tools[name].inputSchema.jsonSchema;
  for (let calls = 0; calls < 6; calls++) {
    try {
      const { content } = await tools[name].execute(examples?.[0] ?? {});
      const text = content.filter(({ type }) => type === "text").map(({ text }) => text).join("\n");
      show({ text });
      if (text.includes("status: reviewed")) return 0;
    } catch (error) {
      show({ error: String(error) });
      if (hasExpired(error)) return undefined;
    }
  }
  return 3;
}

async function inOneSession() {
  const client = await sdk().createMCPClient({
    transport: newTransport(),
    clientName: "ai-sdk-caller",
    capabilities: { elicitation: { form: {} } },
    onUncaughtError: (error) => show({ warning: String(error) }),
  });
  client.onElicitationRequest(sdk().ElicitationRequestSchema, acceptDefaults);
  const code = await callUntilReviewed(client);
  await client.close();
  return code;
}

setInterval(() => {}, 1e6); // or Node would exit with 13 when the SDK has nothing left to wait on
try {
  // The SDK leaves it to its user to start a new session.
  exit((await inOneSession()) ?? (await inOneSession()) ?? 3);
} catch (error) {
  console.error(String(error));
  exit(3);
}
