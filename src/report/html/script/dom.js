// Creates DOM elements. A string only becomes a text node or an attribute value, and is never parsed as markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>} Attributes */

/** @type {(parent: Element, child: Child) => void} */
function appendChildren(parent, child) {
  if (Array.isArray(child)) child.forEach((item) => appendChildren(parent, item));
  else if (child) parent.append(child);
}

/** @type {(element: HTMLElement | SVGElement, name: string, value: string) => void} */
export function setAttribute(element, name, value) {
  // The content security policy forbids the `style` attribute, but allows the CSSOM.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @type {<E extends HTMLElement | SVGElement>(element: E, attributes: Attributes, children: Child) => E} */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== false && value !== null && value !== undefined) setAttribute(element, name, String(value));
  }
  appendChildren(element, children);
  return element;
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => HTMLElement} */
export const html = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(className: string, ...children: Child[]) => HTMLElement} */
export const div = (className, ...children) => html("div", { class: className || null }, children);

/** @type {(className: string, ...children: Child[]) => HTMLElement} */
export const span = (className, ...children) => html("span", { class: className || null }, children);

/** @type {(...names: (string | false | null | undefined)[]) => string} */
export const classNames = (...names) => names.filter(Boolean).join(" ");
