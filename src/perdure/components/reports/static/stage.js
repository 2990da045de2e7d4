// What the scene and clip viewers share: loading views, linked 3D panels, controls in the URL.
"use strict";

const viewer = document.getElementById("viewer");
const figures = [...viewer.querySelectorAll("figure")];
const ORBIT_HELP = "Drag or use the arrow keys to turn, scroll or + and - to zoom, right-drag to pan.";

// A view is a safetensors file, with a JSON document in its metadata.
async function loadView(url) {
  const buffer = await bytesOf(url);
  const length = Number(new DataView(buffer).getBigUint64(0, true));
  const { __metadata__, ...entries } = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, length)));
  const arrays = {};
  for (const [name, { dtype, data_offsets: [from, to] }] of Object.entries(entries)) {
    const Type = { F32: Float32Array, U32: Uint32Array, U8: Uint8Array }[dtype];
    arrays[name] = new Type(buffer, 8 + length + from, (to - from) / Type.BYTES_PER_ELEMENT);
  }
  return { ...JSON.parse(__metadata__.document), arrays };
}

// `open` gets the first view, and gives a function that takes each view as it arrives.
async function startViewer(open) {
  const loading = figures.map((figure) => loadView(figure.dataset.url));
  for (const pending of loading) pending.catch(() => {});
  let add;
  for (const [index, figure] of figures.entries()) {
    const status = figure.querySelector("p");
    try {
      add ??= await open(await import(await library("three.js")), await loading[0]);
      add(await loading[index], index);
      status.remove();
    } catch (error) {
      Object.assign(status, { className: "notice", textContent: error.message });
    }
  }
  viewer.dataset.ready = "true";
}

// One renderer and one camera draw every panel, which is what links them.
class Stage {
  constructor({ THREE, OrbitControls }, centre, radius, up, from) {
    this.renderer = new THREE.WebGLRenderer({ antialias: false });
    this.renderer.outputColorSpace = THREE.LinearSRGBColorSpace;
    THREE.ColorManagement.enabled = false;
    this.renderer.setClearColor(0x131a24);
    this.camera = new THREE.PerspectiveCamera(38, 1, radius / 100, radius * 100);
    this.camera.up.set(...up);
    this.camera.position.set(...from).setLength(2.9 * radius).add(centre);
    this.controls = new OrbitControls(this.camera, viewer.querySelector(".panels"));
    this.controls.target.copy(centre);
    this.controls.update();
    this.controls.addEventListener("change", () => this.redraw());
    this.panels = [];
    new ResizeObserver(() => this.redraw()).observe(viewer);
  }

  add(figure, scene) {
    const canvas = element("canvas", { className: "world", tabIndex: 0, role: "img" });
    canvas.ariaLabel = `${figure.querySelector("figcaption").textContent} in 3D. ${ORBIT_HELP}`;
    canvas.addEventListener("keydown", (event) => this.steer(event));
    figure.append(canvas);
    this.panels.push({ canvas, scene });
    return canvas;
  }

  steer(event) {
    const move = { ArrowLeft: [-1, 0, 1], ArrowRight: [1, 0, 1], ArrowUp: [0, -1, 1], ArrowDown: [0, 1, 1], "+": [0, 0, 0.85], "-": [0, 0, 1.18] }[event.key];
    if (!move) return;
    event.preventDefault();
    const { position, up } = this.camera;
    position.sub(this.controls.target);
    position.applyAxisAngle(up.clone().cross(position).normalize(), 0.1 * move[1]).applyAxisAngle(up, 0.15 * move[0]);
    position.multiplyScalar(move[2]).add(this.controls.target);
    this.controls.update();
  }

  redraw() {
    this.waiting ||= requestAnimationFrame(() => {
      this.waiting = 0;
      for (const { canvas, scene } of this.panels) {
        const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
        const drawn = this.renderer.domElement;
        if (drawn.width !== width || drawn.height !== height) this.renderer.setSize(width, height, false);
        this.camera.aspect = width / height;
        this.camera.zoom = Math.min(this.camera.aspect, 1);
        this.camera.updateProjectionMatrix();
        this.renderer.render(scene, this.camera);
        Object.assign(canvas, { width, height }).getContext("2d").drawImage(drawn, 0, 0);
        canvas.dataset.drawn = "true";
      }
    });
  }
}

const settings = new URLSearchParams(location.hash.slice(1));

function remember(name, value) {
  settings.set(name, value);
  history.replaceState(null, "", `#${settings}`);
}

function control(name, label, input, changed) {
  if (settings.has(name)) input.value = settings.get(name);
  if (input.value === "") input.selectedIndex = 0;
  input.name = name;
  input.addEventListener("input", () => {
    remember(name, input.value);
    changed();
  });
  viewer.querySelector(".controls").append(element("label", {}, label, input));
  return input;
}

function choice(name, label, options, changed) {
  return control(name, label, element("select", {}, ...options.map((o) => element("option", {}, o))), changed);
}

function slider(name, label, max, value, changed) {
  return control(name, label, element("input", { type: "range", min: 0, max, value }), changed);
}

function swatch(color) {
  return element("span", { className: "swatch", style: `background: rgb(${color})` });
}

// Each row is an object, which can be picked by mouse or keyboard.
function objectTable(head, rows, picked, pick) {
  const details = viewer.querySelector(".details");
  const focused = details.contains(document.activeElement) && document.activeElement.value;
  const body = rows.map(({ key, object, cells }) => {
    const button = element("button", { value: key, ariaPressed: key === picked }, swatch(object.color), `${object.id} ${object.class}`);
    const properties = { className: key === picked ? "chosen" : "", onclick: () => pick(key === picked ? null : key) };
    return element("tr", properties, element("th", { scope: "row" }, button), ...cells.map((cell) => element("td", {}, cell)));
  });
  const header = element("thead", {}, element("tr", {}, ...head.map((name) => element("th", {}, name))));
  details.replaceChildren(element("table", {}, header, element("tbody", {}, ...body)));
  [...details.querySelectorAll("button")].find((button) => button.value === focused)?.focus();
}

const titleOf = (index) => figures[index].querySelector("figcaption").textContent;
