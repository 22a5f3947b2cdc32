// This renews the list of policies every 30 seconds, and leaves the search form as it is.
async function renew() {
  try {
    const address = location.origin + location.pathname + location.search;
    const answer = await fetch(address, { signal: AbortSignal.timeout(60000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    for (const id of ["heading", "filters", "policies"]) {
      document.getElementById(id).innerHTML = page.getElementById(id).innerHTML;
    }
    document.title = page.title;
  } catch {
    document.getElementById("stale").hidden = false;
    document.title = "Out of date · shiftwatch";
  }
  setTimeout(renew, 30000);
}
setTimeout(renew, 30000);
