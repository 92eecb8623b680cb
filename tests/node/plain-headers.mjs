// A service behind the proxy. It needs no library: the identity comes in plain headers.
import { createServer } from "node:http";

const server = createServer((request, response) => {
  const { "x-agent-user": user, "x-agent-roles": roles } = request.headers;
  response.setHeader("content-type", "application/json");
  response.end(
    JSON.stringify({
      user: user === undefined ? null : decodeURIComponent(user),
      roles: roles?.split(",").map(decodeURIComponent) ?? [],
    }),
  );
});
server.listen(0, "127.0.0.1", () => console.log(`listening on http://127.0.0.1:${server.address().port}`));
