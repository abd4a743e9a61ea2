// One OpenSeadragon viewport. A view is `{x, y, scale}`: its center in image pixels, and CSS
// pixels per image pixel.

import { Overlay } from "./overlay.js";

const MAX_SCALE = 40;
const PIXELATED_SCALE = 2; // from here on, show the pixels instead of interpolating them

export class Pane extends EventTarget {
  #viewer;
  #frame;
  #tilesUrl = null;
  view = { x: 0, y: 0, scale: 1 };

  /** `frame` is `{width, height, tileSize}`. Emits `move` (by the user), `load` and `error`. */
  constructor(element, frame, { isInteractive = true } = {}) {
    super();
    this.element = element;
    this.#frame = frame;
    const gestures = { clickToZoom: false, dblClickToZoom: true, flickEnabled: false };
    this.#viewer = OpenSeadragon({
      element,
      drawer: "canvas",
      showNavigationControl: false,
      mouseNavEnabled: isInteractive,
      keyboardNavEnabled: false,
      tabIndex: -1,
      autoResize: false,
      preserveViewport: true,
      immediateRender: true,
      minPixelRatio: 0.7, // the level nearest to the screen's resolution
      animationTime: 0.15,
      zoomPerScroll: 1.35,
      minScrollDeltaTime: 20,
      minZoomImageRatio: 0.5,
      maxZoomPixelRatio: MAX_SCALE,
      smoothTileEdgesMinZoom: Infinity,
      visibilityRatio: 0.1,
      // The server renders one tile per moderator at a time, and a browser has six connections.
      imageLoaderLimit: 2,
      maxTilesPerFrame: 4,
      timeout: 120_000,
      gestureSettingsMouse: gestures,
      gestureSettingsTouch: gestures,
    });
    this.overlay = new Overlay(element);
    this.#viewer.addHandler("open", () => this.#handleOpen());
    this.#viewer.addHandler("animation", () => this.#handleAnimation());
    this.#viewer.addHandler("tile-load-failed", () => this.dispatchEvent(new Event("error")));
  }

  get size() {
    return { width: this.element.clientWidth, height: this.element.clientHeight };
  }

  /** Show the tiles below `tilesUrl`, or nothing if it is null, and keep the view. */
  showTiles(tilesUrl) {
    if (tilesUrl === this.#tilesUrl) return;
    this.#tilesUrl = tilesUrl;
    if (!tilesUrl) return this.#viewer.close();
    const { width, height, tileSize } = this.#frame;
    const maxLevel = Math.max(0, Math.ceil(Math.log2(Math.max(width, height) / tileSize)));
    const getTileUrl = (level, column, row) =>
      `${tilesUrl}/${2 ** (maxLevel - level)}/${column}/${row}`;
    this.#viewer.open({ width, height, tileSize, minLevel: 0, maxLevel, getTileUrl });
  }

  /** Return the view that fits `box` (x, y, width, height), enlarged by `marginRatio`. */
  computeFittingView([x, y, width, height], marginRatio = 1) {
    const scale = Math.min(this.size.width / width, this.size.height / height) / marginRatio;
    return { x: x + width / 2, y: y + height / 2, scale };
  }

  setView({ x, y, scale }) {
    const { width, height } = this.size;
    const { viewport } = this.#viewer;
    this.view = { x, y, scale: Math.min(scale, MAX_SCALE) };
    if (!width || !height) return;
    if (!viewport.getContainerSize().equals(new OpenSeadragon.Point(width, height))) {
      viewport.resize(new OpenSeadragon.Point(width, height));
    }
    viewport.zoomTo((this.view.scale * this.#frame.width) / width, null, true);
    viewport.panTo(new OpenSeadragon.Point(x, y).divide(this.#frame.width), true);
    this.#viewer.forceRedraw();
    this.#drawView();
  }

  #handleOpen() {
    this.setView(this.view);
    this.#viewer.world.getItemAt(0).addHandler("fully-loaded-change", ({ fullyLoaded }) => {
      if (fullyLoaded) this.dispatchEvent(new Event("load"));
    });
  }

  #handleAnimation() {
    if (!this.#viewer.isOpen()) return;
    const { viewport } = this.#viewer;
    const { x, y } = viewport.getCenter(true).times(this.#frame.width);
    const scale = (viewport.getZoom(true) * viewport.getContainerSize().x) / this.#frame.width;
    const { view } = this;
    // OpenSeadragon also reports an animation after `setView`, which must not be echoed.
    if (Math.hypot(x - view.x, y - view.y, scale / view.scale - 1) < 1e-6) return;
    this.view = { x, y, scale };
    this.#drawView();
    this.dispatchEvent(new Event("move"));
  }

  #drawView() {
    this.#viewer.drawer.setImageSmoothingEnabled(this.view.scale < PIXELATED_SCALE);
    this.overlay.setView(this.view, this.size);
  }
}
