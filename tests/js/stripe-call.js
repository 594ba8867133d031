// Calls one method of the official SDK on its default retries, and prints how it ended.
import Stripe from "stripe";

const { port, apiKey, method, args } = JSON.parse(process.argv[2]);
const stripe = new Stripe(apiKey, { host: "127.0.0.1", port, protocol: "http" });

const names = method.split(".");
const verb = names.pop();
const resource = names.reduce((parent, name) => parent[name], stripe);

try {
  console.log(JSON.stringify({ result: await resource[verb](...args) }));
} catch (error) {
  if (!(error instanceof Stripe.errors.StripeError)) throw error;
  const { type, message, code, statusCode } = error;
  console.log(JSON.stringify({ error: { kind: type, message, code, status: statusCode } }));
}
