// Keeps a page up to date while it has an element marked data-live, and nobody is reading or copying from it.
async function follow() {
  if (!document.querySelector("[data-live]")) return;
  const busy = () => document.hidden || document.querySelector("details[open]") || String(getSelection());
  try {
    if (!busy()) {
      const response = await fetch(location.href);
      if (response.redirected) return location.reload(); // signed out
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
      if (response.ok && !busy()) document.querySelector("main").replaceWith(fresh);
    }
  } catch {} // the console is restarting
  setTimeout(follow, 1000);
}
setTimeout(follow, 300);
