// Showing why a request failed. A reply's words are only ever set as text.
export const NO_ANSWER = "The service does not answer. Check that it is running, and try again.";

function placeFor(source) {
  if (source.id === "poll") return document.querySelector("#poll-problem");
  return source.closest("form")?.querySelector(".problem") ?? document.querySelector("#page-problem");
}

/** In the source's own form, or else at the top of the page. An empty message clears it. */
export function showProblem(source, message) {
  const place = placeFor(source);
  place.textContent = message;
  if (source.id === "poll") return;
  // Word of an earlier success would be taken for the outcome of this request.
  for (const notice of document.querySelectorAll(".done")) notice.remove();
  if (message) place.scrollIntoView({ block: "nearest" });
}

export function detailOf(status, body) {
  try {
    return JSON.parse(body).detail;
  } catch {
    return `The request was answered with status ${status}. A proxy in front of the service may have refused it.`;
  }
}

export function showRefusal(source, status, body) {
  if (status === 401) location.reload(); // which leads to the sign-in page, and back here
  else showProblem(source, detailOf(status, body));
}
