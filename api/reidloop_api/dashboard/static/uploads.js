// Sending an archive as the raw body, which the browser streams from disk. Only XMLHttpRequest reports progress.
import { ARCHIVE, pack } from "./packing.js";
import { NO_ANSWER, showProblem, showRefusal } from "./problems.js";
import { keyHeader } from "./repeats.js";
import { CSRF } from "./requests.js";

const HEADERS = { ...CSRF, "HX-Request": "true" };
const UNSENT = `${NO_ANSWER} A folder cannot be dropped: use “Choose a folder”.`;
const megabytes = new Intl.NumberFormat("en", { style: "unit", unit: "megabyte", maximumFractionDigits: 1 });

function send(method, address, headers, form, body) {
  const [bar, words, stop] = form.querySelector(".sending").children;
  const request = new XMLHttpRequest();
  request.open(method, address);
  for (const header of Object.entries(headers)) request.setRequestHeader(...header);
  request.upload.onprogress = ({ loaded, total }) => {
    bar.value = total && loaded / total;
    words.textContent = `${megabytes.format(loaded / 1e6)} of ${megabytes.format(total / 1e6)}`;
  };
  stop.onclick = () => request.abort();
  return new Promise((resolve) => {
    request.onloadend = () => resolve(request);
    request.onerror = () => showProblem(form, UNSENT);
    request.onabort = () => showProblem(form, "The upload was stopped.");
    request.send(body);
  });
}

async function upload(form) {
  const address = `${form.dataset.uploadsTo}?${new URLSearchParams(new FormData(form))}`;
  const files = [...form.querySelectorAll("[type=file]")].flatMap((input) => [...input.files]);
  const archive = files.find(({ name, webkitRelativePath }) => ARCHIVE.test(name) && !webkitRelativePath);
  if (!files.length && "needsFiles" in form.dataset && !form.elements.gallery?.value) return showProblem(form, "Choose what to send first.");
  if (archive && files.length > 1) return showProblem(form, `Send ${archive.name} by itself, or unpack it first.`);
  if (files.length === 1 && !files[0].size) return showProblem(form, `${files[0].name} is empty. Choose another file.`);
  const asItIs = "sendsOneFile" in form.dataset ? files[0] : archive;
  const body = asItIs ?? (files.length ? pack(files) : null);
  const headers = { ...HEADERS, ...keyHeader(address, form) };
  let reply = await send("GET", address, headers, form); // what would be refused is refused before a long upload
  if (reply.status === 204) reply = await send("POST", address, headers, form, body);
  if (reply.status === 204) return reply.getResponseHeader("HX-Redirect");
  if (reply.status) showRefusal(form, reply.status, reply.responseText);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.uploadsTo) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const sending = form.querySelector(".sending");
  const warn = (leaving) => leaving.preventDefault();
  showProblem(form, "");
  form.ariaBusy = "true";
  sending.hidden = false;
  addEventListener("beforeunload", warn);
  const job = await upload(form);
  removeEventListener("beforeunload", warn);
  sending.hidden = true;
  form.ariaBusy = null;
  if (job) location.assign(job);
});
