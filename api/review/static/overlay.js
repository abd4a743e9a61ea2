// Vector outlines and labels over a pane. Both are drawn outside the regions that they mark.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const LABEL_HEIGHT = 20;
const LABEL_PADDING = 6;
const LABEL_DISTANCES = [5, 28, 52, 80]; // from the region's box, in order of preference
const EXTERIOR_PATH = "M-1e3,-1e3H3e5V3e5H-1e3Z"; // contains every image

let clipPathCount = 0;

export class Overlay {
  #shapes;
  #labels;
  #regions = [];
  #view = null;

  constructor(parent) {
    const svg = appendElement(parent, "svg", { class: "overlay", "aria-hidden": "true" });
    this.#shapes = appendElement(svg, "g");
    this.#labels = appendElement(svg, "g");
  }

  /** Each region is `{role, box, path, label}`, in image pixels. `label` is optional. */
  setRegions(regions) {
    this.#shapes.replaceChildren();
    this.#labels.replaceChildren();
    this.#regions = regions.map((region) => {
      this.#appendOutline(region);
      return { ...region, labelElement: region.label && this.#appendLabel(region) };
    });
    if (this.#view) this.setView(...this.#view);
  }

  setView(view, size) {
    this.#view = [view, size];
    const { scale } = view;
    const left = size.width / 2 - view.x * scale;
    const top = size.height / 2 - view.y * scale;
    this.#shapes.setAttribute("transform", `translate(${left} ${top}) scale(${scale})`);
    const boxes = this.#regions.map(({ box: [x, y, width, height] }) => [
      left + x * scale,
      top + y * scale,
      width * scale,
      height * scale,
    ]);
    // A repetition may span the whole image, and is not evidence of a forgery.
    const obstacles = boxes.filter((_, index) => this.#regions[index].role !== "repetition");
    this.#regions.forEach(({ labelElement }, index) => {
      if (labelElement) placeLabel(labelElement, boxes[index], obstacles, size);
    });
  }

  #appendOutline({ role, path }) {
    const id = `exterior-${clipPathCount++}`;
    const clipPath = appendElement(this.#shapes, "clipPath", { id });
    appendElement(clipPath, "path", { d: EXTERIOR_PATH + path, "clip-rule": "evenodd" });
    const group = appendElement(this.#shapes, "g", { class: role, "clip-path": `url(#${id})` });
    appendElement(group, "path", { class: "halo", d: path });
    appendElement(group, "path", { class: "outline", d: path });
  }

  #appendLabel({ role, label }) {
    const group = appendElement(this.#labels, "g", { class: `label ${role}` });
    appendElement(group, "line");
    appendElement(group, "rect", { height: LABEL_HEIGHT, rx: 4 });
    appendElement(group, "text").textContent = label;
    return group;
  }
}

/** Put the label at the first position that overlaps no obstacle, and add it to `obstacles`. */
function placeLabel(element, box, obstacles, { width: paneWidth, height: paneHeight }) {
  const [line, rect, text] = element.children;
  const width = text.getComputedTextLength() + 2 * LABEL_PADDING;
  const isInPane = ([x, y]) =>
    x >= 0 && y >= 0 && x + width <= paneWidth && y + LABEL_HEIGHT <= paneHeight;
  const isFree = (position) =>
    !obstacles.some((obstacle) => overlaps([...position, width, LABEL_HEIGHT], obstacle));
  const position =
    overlaps(box, [0, 0, paneWidth, paneHeight]) &&
    listLabelPositions(box, width).find((candidate) => isInPane(candidate) && isFree(candidate));
  element.setAttribute("visibility", position ? "inherit" : "hidden");
  if (!position) return;
  const [x, y] = position;
  const [centerX, centerY] = [x + width / 2, y + LABEL_HEIGHT / 2];
  obstacles.push([x - 2, y - 2, width + 4, LABEL_HEIGHT + 4]);
  setAttributes(rect, { x, y, width });
  setAttributes(text, { x: centerX, y: centerY });
  setAttributes(line, {
    x1: centerX,
    y1: centerY,
    x2: Math.min(Math.max(centerX, box[0]), box[0] + box[2]),
    y2: Math.min(Math.max(centerY, box[1]), box[1] + box[3]),
  });
}

function listLabelPositions([x, y, width, height], labelWidth) {
  const columns = [x + (width - labelWidth) / 2, x, x + width - labelWidth];
  const rows = [y + (height - LABEL_HEIGHT) / 2, y, y + height - LABEL_HEIGHT];
  return LABEL_DISTANCES.flatMap((distance) => [
    ...columns.map((left) => [left, y - distance - LABEL_HEIGHT]),
    ...columns.map((left) => [left, y + height + distance]),
    ...rows.map((top) => [x + width + distance, top]),
    ...rows.map((top) => [x - distance - labelWidth, top]),
  ]);
}

function overlaps(a, b) {
  return a[0] < b[0] + b[2] && b[0] < a[0] + a[2] && a[1] < b[1] + b[3] && b[1] < a[1] + a[3];
}

function appendElement(parent, tag, attributes = {}) {
  const element = parent.appendChild(document.createElementNS(SVG_NAMESPACE, tag));
  setAttributes(element, attributes);
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}
