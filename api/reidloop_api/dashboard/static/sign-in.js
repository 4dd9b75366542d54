// The key goes to the API once, for a link that starts the session. The browser keeps only a cookie.
import { NO_ANSWER, detailOf, showProblem } from "./problems.js";

const form = document.querySelector("form");

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const bytes = new TextEncoder().encode(form.querySelector("input").value.trim());
  const headers = { Authorization: `Bearer ${String.fromCharCode(...bytes)}` };
  const reply = await fetch("/v1/sign-in-links?minutes=1", { method: "POST", headers }).catch(() => null);
  if (!reply) return showProblem(form, NO_ANSWER);
  if (reply.ok) return location.replace((await reply.json()).path + location.search);
  const wrong = "This key is wrong, has expired or was revoked. Check it, or ask an admin for another.";
  showProblem(form, reply.status === 401 ? wrong : detailOf(reply.status, await reply.text()));
});
