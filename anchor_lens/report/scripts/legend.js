// How a line looks, and the legend that hides it. Every entry is drawn just as its line is.
const MARKERS = [
  "M-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", "M-3-3h6v6h-6z", "M0-3.5L3.5 3h-7z", "M0-4L4 0L0 4L-4 0z", "M0 3.5L3.5-3h-7z",
  "M-4 0h8M0-4v8", "M-3-3l6 6M3-3l-6 6",
];
const markerOf = (line) => MARKERS[(line.marker ?? 0) % MARKERS.length];
const widthOf = (line) => (line.thin ? 1 : 2.2);
const dashOf = (line) => line.dash.map((length) => length * 1.8);
const controlsAreHidden = () => view.settings.get("controls") === "hidden";
const isHidden = (line) => view.settings.getAll("hide").includes(line.key) || (line.control && controlsAreHidden());
const hasValues = (line) => line.value.some((value) => value !== null);

function swatch(line) {
  const stroke = { stroke: line.colour, "stroke-width": widthOf(line), "stroke-dasharray": dashOf(line).join(" ") };
  const marker = line.marker === null ? [] : [shape("path", { d: markerOf(line), stroke: line.colour, fill: "#fff" })];
  const frame = { class: "swatch", viewBox: "-14 -5 28 10", "aria-hidden": true };
  return shape("svg", frame, shape("path", { d: "M-14 0H14", ...stroke }), ...marker);
}

function lineSwitch(lines, ...children) {
  const anyShown = () => !lines.every(isHidden), keys = lines.map((line) => line.key);
  const press = () => {
    const bringsControlsBack = !anyShown() && lines.every((line) => line.control);
    changeView(view.section || "figures", { ...toggled("hide", keys, anyShown()), ...(bringsControlsBack && { controls: "" }) });
  };
  const made = button("", press, ...children);
  drawers.push(() => (made.ariaPressed = String(anyShown())));
  return made;
}

// One press hides the controls in every chart of the report.
function controlsSwitch() {
  const made = button("all-controls", () => changeView("figures", { controls: controlsAreHidden() ? "" : "hidden" }));
  drawers.push(() => (made.textContent = controlsAreHidden() ? "Show the controls" : "Hide the controls"));
  return made;
}

// Lines of several datasets or trainings make a grid, whose headings hide a whole row or column.
function legend(plot) {
  const drawn = plot.panels.flatMap((panel) => panel.lines).filter(hasValues);
  const lines = [...new Map(drawn.map((line) => [line.key, line])).values()];
  const switches = lines.some((line) => line.control) ? [controlsSwitch()] : [];
  const groups = distinct(lines.map((line) => line.group));
  if (groups.length <= 1) {
    const entries = lines.map((line) => lineSwitch([line], swatch(line), line.label));
    return element("div", "legend", groups[0] ? element("span", "quiet", `${groups[0]}:`) : "", ...entries, ...switches);
  }
  const heading = (field, name) => element("th", "", lineSwitch(lines.filter((line) => line[field] === name), name));
  const entry = (line) => Object.assign(lineSwitch([line], swatch(line)), { ariaLabel: `${line.group}: ${line.label}` });
  const rows = distinct(lines.map((line) => line.label)).map((label) => {
    const own = (group) => lines.filter((line) => line.label === label && line.group === group).map(entry);
    return element("tr", "", heading("label", label), ...groups.map((group) => element("td", "", ...own(group))));
  });
  const head = element("tr", "", element("td"), ...groups.map((group) => heading("group", group)));
  return element("div", "legend wide", element("table", "", head, ...rows), ...switches);
}
