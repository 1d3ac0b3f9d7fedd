// Calls one function of a JavaScript handler with the event on standard input, as python_host.py does.
import { pathToFileURL } from "node:url";

const [file, name] = process.argv.slice(2);
const answer = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);

const chunks = [];
for await (const chunk of process.stdin) chunks.push(chunk);
const event = JSON.parse(Buffer.concat(chunks).toString());
if (event.timestamp) event.timestamp = new Date(event.timestamp);

const module = await import(pathToFileURL(file));
const handler = module[name] ?? module.default?.[name] ?? module.default;
const result = (await handler(event)) ?? null;
answer(JSON.stringify({ result, event }), () => process.exit(0));
