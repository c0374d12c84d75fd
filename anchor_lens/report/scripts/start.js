// Connects the parts that this report has, and draws the view that its address asks for.
if (EXAMPLES.length) {
  connectTable();
  connectFilters();
}
for (const [name, plots] of Object.entries(DATA.plots)) if (plots.length) replacePicture(byId(`figure-${name}`), plots);
if (DATA.opening) replacePicture(byId("opening"), [DATA.opening]);
for (const source of document.querySelectorAll("pre.source")) offerCopy(source);
addEventListener("click", followLink);
addEventListener("popstate", followAddress);
// A browser that comes back to the page fills its controls in as it last saw them, after this script has run.
addEventListener("pageshow", redraw);
followAddress();
