// Makes one call with the official SDK on its default retries, and prints how it ended.
import OpenAI from "openai";

const { baseURL, apiKey, timeout, prompt, key, stream, copies } = JSON.parse(process.argv[2]);
const client = new OpenAI({ baseURL, apiKey, timeout });

async function ask() {
  const reply = await client.chat.completions.create(
    { model: "gpt-test", messages: [{ role: "user", content: prompt }], stream },
    { headers: { "Idempotency-Key": key } },
  );
  if (!stream) return reply.choices[0].message.content;
  let text = "";
  for await (const chunk of reply) text += chunk.choices[0].delta.content;
  return text;
}

try {
  console.log(JSON.stringify({ answers: await Promise.all(Array.from({ length: copies }, ask)) }));
} catch (error) {
  console.log(JSON.stringify({ error: error.message, status: error.status }));
}
