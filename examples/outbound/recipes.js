// Usage: node recipes.js bank|llm PROVIDER_URL, with SENTINEL_URL and SENTINEL_TOKEN set.
"use strict";

const { randomUUID } = require("node:crypto");

const SENTINEL = process.env.SENTINEL_URL ?? "http://127.0.0.1:8080";
const AUTHORIZATION = { Authorization: `Bearer ${process.env.SENTINEL_TOKEN ?? ""}` };

// Waits for less than the lease, so that a call never outlives it.
function post(url, body, headers = {}) {
  const signal = AbortSignal.timeout(90000);
  return fetch(url, { method: "POST", body: JSON.stringify(body), headers, signal });
}

// Every request made here is safe to repeat.
async function sentinel(route, body, attemptsLeft = 2) {
  const response = await post(`${SENTINEL}/v1/${route}`, body, AUTHORIZATION).catch((error) => {
    if (!attemptsLeft) throw error;
  });
  if (!response || (response.status === 503 && attemptsLeft)) {
    return sentinel(route, body, attemptsLeft - 1);
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.reason ?? answer.detail);
  return answer;
}

function acquire(client, fields) {
  return sentinel("check", { client, wait_ms: 75000, idempotency_key: randomUUID(), ...fields });
}

// Many services share one quota. If the bank refuses all the same, they all back off.
async function callBank(url) {
  for (let attempt = 0; attempt < 3; attempt++) {
    await acquire("bank", { caller: "payments" });
    const response = await post(url, {});
    if (response.status !== 429) return response.json();
    const seconds = Number(response.headers.get("Retry-After")) || 5;
    await sentinel("pause", { client: "bank", for_ms: Math.ceil(1000 * seconds) });
  }
  throw new Error("the bank keeps refusing");
}

// Reserves the most that the call can cost, and then settles for what it did.
async function callLlm(url, prompt, maxTokens = 1000) {
  let tokens = Buffer.byteLength(prompt) + maxTokens;
  const { ticket } = await acquire("llm", { cost: { tokens }, reserve: true });
  try {
    const answer = await (await post(url, { prompt, max_tokens: maxTokens })).json();
    tokens = answer.usage.total_tokens;
    return answer;
  } finally {
    await sentinel("settle", { ticket, cost: { tokens } });
  }
}

const [recipe, provider] = process.argv.slice(2);
(recipe === "bank" ? callBank(provider) : callLlm(provider, "Hello")).then((answer) =>
  console.log(JSON.stringify(answer)),
);
