// The manual's `Chat`, on a page that gets its token from its own backend.
import { createRoot } from "react-dom/client";
import { Chat } from "manual";

fetch("/session")
  .then((response) => response.json())
  .then((session) => createRoot(document.querySelector("main")).render(<Chat {...session} />));
