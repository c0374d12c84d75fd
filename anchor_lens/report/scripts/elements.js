// Making elements. Users' text enters the document through these alone, and so only as text nodes.
const byId = (id) => document.getElementById(id);
const DATA = JSON.parse(byId("data").textContent);
const distinct = (values) => [...new Set(values)];
const counted = (number) => number.toLocaleString("en-US");

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), className ? { className } : {});
  made.append(...children);
  return made;
}

function button(className, action, ...children) {
  const made = Object.assign(element("button", className, ...children), { type: "button" });
  made.addEventListener("click", action);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}
