// It runs before the page is drawn, so that a chosen theme never flashes the other.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;

document.addEventListener("click", ({ target }) => {
  if (!target.closest("[data-switches-theme]")) return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const { dataset } = document.documentElement;
  localStorage.theme = dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
  document.dispatchEvent(new Event("themechange"));
});
