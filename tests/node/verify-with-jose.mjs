// A service with no sidecar. It follows the numbered steps of docs/topics/token.md.
// Usage: node verify-with-jose.mjs AUDIENCE JWKS_URL
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { createRemoteJWKSet, jwtVerify } from "jose";

const [audience, jwksUrl] = process.argv.slice(2);
const keys = createRemoteJWKSet(new URL(jwksUrl), { cooldownDuration: 1000 });
const SKEW = 5;
const SIGNED_OR_ABSENT = [
  "content-type",
  "content-encoding",
  "idempotency-key",
  "x-http-method-override",
  "x-http-method",
  "x-method-override",
];
const used = new Set();

const now = () => Date.now() / 1000;
const digest = (bytes) => createHash("sha256").update(bytes).digest("base64url");
const trim = (text) => text.replace(/^[ \t]+|[ \t]+$/g, "");
const fold = (name) => name.toLowerCase().replace(/[^a-z0-9]/g, "-");

function demand(condition, reason) {
  if (!condition) throw new Error(reason);
}

function splitOnce(text, separator) {
  const [first, ...rest] = text.split(separator);
  return [first, rest.join(separator)];
}

// Steps 1 and 2.
async function claimsOf(request) {
  const tokens = request.headersDistinct["x-agent-context"] ?? [];
  demand(tokens.length === 1, "missing_token");
  const { payload } = await jwtVerify(tokens[0], keys, {
    algorithms: ["ES256"],
    typ: "agent-context+jwt",
    issuer: "toolway",
    audience,
    requiredClaims: ["iat", "exp", "jti", "sub"],
    clockTolerance: SKEW,
  });
  demand(payload.exp - payload.iat <= 60, "malformed_token");
  demand(payload.iat <= now() + SKEW, "not_yet_valid");
  return payload;
}

// Step 4.
function checkTarget(url, claims) {
  const [path, query] = splitOnce(url, "?");
  const credentials = claims.unsigned_query ?? [];
  const pairs = query.split("&");
  const last = credentials.length ? pairs.splice(-credentials.length) : [];
  const nameOf = (pair) => decodeURIComponent(splitOnce(pair, "=")[0].replaceAll("+", " "));
  for (const name of credentials) {
    demand(last.some((pair) => nameOf(pair) === name && !pair.includes(";")), "target_mismatch");
    demand(!pairs.some((pair) => nameOf(pair) === name), "target_mismatch");
  }
  const rest = pairs.join("&");
  demand((rest ? `${path}?${rest}` : path) === claims.target, "target_mismatch");
}

// Steps 5 and 6. Node reads header bytes as Latin-1, so that encoding gives them back.
function checkHeaders(headers, signed) {
  const cookies = (headers.cookie ?? []).flatMap((line) => line.split(";")).map((each) => splitOnce(each, "="));
  for (const [key, expected] of Object.entries(signed)) {
    const values = key.startsWith("cookie:")
      ? cookies.filter(([name]) => `cookie:${trim(name)}` === key).map(([, value]) => value)
      : (headers[key] ?? []);
    const bytes = Buffer.from(values.map(trim).join("\n"), "latin1");
    demand(values.length && digest(bytes) === expected, "header_mismatch");
  }
  const signedHeaders = Object.keys(signed).filter((key) => !key.startsWith("cookie:"));
  const guarded = [...SIGNED_OR_ABSENT, ...signedHeaders.map(fold)];
  for (const name of Object.keys(headers)) {
    demand(Object.hasOwn(signed, name) || !guarded.includes(fold(name)), "header_mismatch");
  }
}

async function verify(request) {
  const claims = await claimsOf(request);
  demand(request.method === claims.method, "method_mismatch");
  checkTarget(request.url, claims);
  checkHeaders(request.headersDistinct, claims.headers_sha256);
  demand(digest(await buffer(request)) === claims.body_sha256, "body_mismatch");
  // Step 8.
  demand(!used.has(claims.jti), "replayed");
  used.add(claims.jti);
  setTimeout(() => used.delete(claims.jti), (claims.exp + SKEW + 1 - now()) * 1000);
  demand(now() <= claims.exp + SKEW, "expired");
  return claims;
}

const server = createServer(async (request, response) => {
  response.setHeader("content-type", "application/json");
  try {
    response.end(JSON.stringify({ user: (await verify(request)).sub }));
  } catch (error) {
    response.statusCode = 401;
    response.end(JSON.stringify({ reason: error.code ?? error.message }));
  }
});
server.listen(0, "127.0.0.1", () => console.log(`listening on http://127.0.0.1:${server.address().port}`));
