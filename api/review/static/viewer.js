// The case viewer: an overview, and two synchronized panes in the image's coordinates.
//
// The image pane shows the frame. The source pane shows the frame warped so that the selected
// clone's source lies on its target, or the difference between the two.

import { Pane } from "./pane.js";

const CLONE_MARGIN_RATIO = 1.3; // enough context to show that the surroundings differ
const MIN_STACKING_GAIN = 1.25;
const ZOOM_STEP = 1.5;
const PAN_STEP = 80; // CSS pixels
const PAN_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/** Return a promise that resolves when the evidence is on screen, or an error says why not. */
export function setUpViewer(root) {
  return new Viewer(root).start();
}

function clamp(value, min, max) {
  return Math.min(Math.max(value, min), max);
}

class Viewer {
  #root;
  #frame;
  #imageBox;
  #imagePane;
  #sourcePane;
  #overview;
  #regions = [];
  #cloneIndex = 0;
  #isFitted = true; // until the user moves the view, it follows the pane's size

  constructor(root) {
    this.#root = root;
    this.#frame = JSON.parse(root.dataset.frame);
    this.#imageBox = [0, 0, this.#frame.width, this.#frame.height];
    const createPane = (id, options) => new Pane(document.getElementById(id), this.#frame, options);
    this.#imagePane = createPane("image-pane");
    this.#sourcePane = createPane("source-pane");
    this.#overview = createPane("overview-pane", { isInteractive: false });
  }

  get #mode() {
    return this.#root.dataset.mode;
  }

  async start() {
    const panes = [this.#imagePane, this.#sourcePane];
    for (const pane of panes) {
      pane.addEventListener("move", () => this.#setView(pane.view, { except: pane }));
    }
    const observer = new ResizeObserver(() => this.#handleResize());
    observer.observe(this.#root.querySelector(".panes"));
    observer.observe(this.#overview.element);
    this.#bindControls();

    const failed = new Promise((resolve) => {
      for (const pane of panes) pane.addEventListener("error", resolve);
      this.#loadRegions().catch(resolve);
    }).then(() => (this.#root.querySelector("#viewer-error").hidden = false));
    const loads = panes
      .slice(0, this.#mode === "image" ? 1 : 2)
      .map((pane) => new Promise((resolve) => pane.addEventListener("load", resolve)));
    this.#handleResize();
    this.#overview.showTiles(`${this.#frame.url}/tiles/image`);
    this.#imagePane.showTiles(`${this.#frame.url}/tiles/image`);
    this.#update();
    await Promise.race([Promise.all(loads), failed]);
    this.#root.ariaBusy = "false";
  }

  async #loadRegions() {
    const response = await fetch(`${this.#frame.url}/regions`);
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    this.#regions = await response.json();
    const abbreviate = (region) => ({ ...region, label: region.short_label });
    this.#overview.overlay.setRegions(this.#regions.map(abbreviate));
    this.#update();
  }

  #bindControls() {
    const actions = {
      mode: ({ value }) => this.#setMode(value),
      clone: ({ value }) => this.#selectClone(Number(value)),
      step: ({ dataset }) => this.#selectClone(this.#cloneIndex + Number(dataset.step)),
      zoom: ({ value }) => this.#setScale(this.#imagePane.view.scale * ZOOM_STEP ** Number(value)),
      native: () => this.#setScale(1),
      fit: () => this.#fitView(),
      locate: ({ value }) => {
        this.#setMode("image");
        this.#setView(this.#imagePane.computeFittingView(JSON.parse(value), CLONE_MARGIN_RATIO));
      },
      outlines: (button) => {
        const isHidden = document.body.classList.toggle("outlines-hidden");
        button.ariaPressed = String(!isHidden);
      },
    };
    for (const button of document.querySelectorAll("[data-action]")) {
      button.addEventListener("click", () => actions[button.dataset.action](button));
    }
    addEventListener("keydown", (event) => {
      const direction = PAN_DIRECTIONS[event.key];
      if (!direction || event.altKey || event.metaKey) return;
      if (event.target.matches("textarea, input, select")) return;
      event.preventDefault();
      const { x, y, scale } = this.#imagePane.view;
      const [dx, dy] = direction.map((sign) => (sign * PAN_STEP) / scale);
      this.#setView({ x: x + dx, y: y + dy, scale });
    });
  }

  #setMode(mode) {
    const changesSubject = mode === "image" || this.#mode === "image";
    this.#root.dataset.mode = mode;
    if (changesSubject) this.#isFitted = true;
    this.#handleResize();
    this.#update();
  }

  #selectClone(index) {
    const count = this.#frame.targetBoxes.length;
    this.#cloneIndex = (index + count) % count;
    this.#isFitted = true;
    this.#setMode(this.#mode === "image" ? "pair" : this.#mode);
  }

  /** Make the tiles, the outlines and the controls reflect the mode and the selected clone. */
  #update() {
    const layer = this.#mode === "difference" ? "difference" : "source";
    const tilesUrl = `${this.#frame.url}/tiles/${layer}-${this.#cloneIndex}`;
    this.#sourcePane.showTiles(this.#mode === "image" ? null : tilesUrl);
    const target = this.#regions.find(
      ({ role, clone_index }) => role === "target" && clone_index === this.#cloneIndex,
    );
    const outlineAs = (role) => (target ? [{ ...target, role, label: null }] : []);
    this.#imagePane.overlay.setRegions(
      this.#mode === "image" ? this.#regions : outlineAs("target"),
    );
    this.#sourcePane.overlay.setRegions(outlineAs(layer === "source" ? "source" : "target"));
    const selected = { mode: this.#mode, clone: String(this.#cloneIndex) };
    for (const button of document.querySelectorAll("[data-action][aria-current]")) {
      button.ariaCurrent = String(button.value === selected[button.dataset.action]);
    }
    for (const element of this.#root.querySelectorAll(".clone-number")) {
      element.textContent = this.#cloneIndex + 1;
    }
  }

  #handleResize() {
    this.#overview.setView(this.#overview.computeFittingView(this.#imageBox));
    if (this.#isFitted) this.#fitView();
    else this.#setView(this.#imagePane.view);
  }

  #fitView() {
    const box = this.#mode === "image" ? null : this.#frame.targetBoxes[this.#cloneIndex];
    if (box) this.#chooseLayout(box);
    const marginRatio = box ? CLONE_MARGIN_RATIO : 1;
    const { x, y, scale } = this.#imagePane.computeFittingView(box ?? this.#imageBox, marginRatio);
    // Near an edge, show more of the image rather than the void beyond it.
    const keepInside = (center, imageSide, paneSide) => {
      const half = Math.min(paneSide / scale, imageSide) / 2;
      return clamp(center, half, imageSide - half);
    };
    const { width, height } = this.#imagePane.size;
    this.#setView({
      x: keepInside(x, this.#frame.width, width),
      y: keepInside(y, this.#frame.height, height),
      scale,
    });
    this.#isFitted = true;
  }

  /** Stack the panes if that shows `box` clearly larger than placing them side by side. */
  #chooseLayout(box) {
    const measureScale = (layout) => {
      this.#root.dataset.layout = layout;
      return this.#imagePane.computeFittingView(box).scale;
    };
    const isStacked = measureScale("rows") > MIN_STACKING_GAIN * measureScale("columns");
    this.#root.dataset.layout = isStacked ? "rows" : "columns";
  }

  #setScale(scale) {
    const minScale = Math.min(1, this.#imagePane.computeFittingView(this.#imageBox).scale / 2);
    this.#setView({ ...this.#imagePane.view, scale: Math.max(scale, minScale) });
  }

  #setView({ x, y, scale }, { except } = {}) {
    this.#isFitted = false;
    const view = except
      ? except.view
      : { x: clamp(x, 0, this.#frame.width), y: clamp(y, 0, this.#frame.height), scale };
    for (const pane of [this.#imagePane, this.#sourcePane]) {
      if (pane !== except) pane.setView(view);
    }
    this.#root.querySelector("#zoom").value = `${Math.round(this.#imagePane.view.scale * 100)}%`;
  }
}
