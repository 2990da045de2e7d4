// Scans in 3D, with the true objects in the first panel and a model's in each other one.
"use strict";

const OUTCOMES = {
  found: [86, 180, 233], mask: [240, 228, 66], class: [204, 121, 167], merge: [230, 159, 0],
  split: [0, 158, 115], "identity switch": [213, 60, 0], "not detected": [255, 255, 255],
};
const [FALSE, REST] = [[130, 90, 255], [74, 84, 98]];

startViewer((three, truth) => {
  const { THREE } = three;
  const { points, colors, owners } = truth.arrays;
  const starts = truth.stages.reduce((sums, stage) => [...sums, sums.at(-1) + stage.count], [0]);
  const position = new THREE.BufferAttribute(points, 3);
  const step = Math.ceil(owners.length / 5000);
  const sample = (axis) => Float32Array.from({ length: Math.floor(owners.length / step) }, (_, i) => points[3 * i * step + axis]).sort();
  const [low, high] = [0.005, 0.995].map((share) => new THREE.Vector3(...[0, 1, 2].map(sample).map((s) => s[Math.floor(share * s.length)])));
  const radius = low.distanceTo(high) / 2;
  const stage = new Stage(three, low.clone().lerp(high, 0.5), radius, [0, 0, 1], [0.25, -0.6, 1]);
  const material = new THREE.PointsMaterial({ size: (7.5 * radius) / Math.sqrt(truth.stages[0].count), vertexColors: true });
  const ceiling = new THREE.Plane(new THREE.Vector3(0, 0, -1));
  const views = [];
  let picked = Number(settings.get("object")) || null;

  const scan = slider("scan", "Scan", truth.stages.length - 1, truth.stages.length - 1, update);
  const caption = element("output", { className: "muted" });
  scan.after(caption);
  const mode = choice("colour", "Colour by", ["instance", "class", "RGB", ...(figures[1] ? ["error"] : [])], update);
  const only = choice("change", "Change", ["all", ...new Set(truth.objects.map((o) => o.change))], update);
  const cut = slider("height", "Cut above", 100, 100, update);

  const names = [...new Set(truth.objects.map((o) => o.class))].sort();
  function classColor(name) {
    if (!names.includes(name)) names.push(name);
    const index = names.indexOf(name);
    return new THREE.Color().setHSL((index * 0.618) % 1, 0.7, index % 2 ? 0.7 : 0.5).toArray().map((v) => Math.round(255 * v));
  }
  const verdictOf = (view, owner) => view.verdicts[view.trajectories[scan.value][owner - 1]];
  const isListed = (owner) => only.value === "all" || truth.objects[owner - 1]?.change === only.value;
  const isLit = (owner) => (picked ? owner === picked : isListed(owner));

  // Two tables of colours: by true owner, and then, where that has none, by the view's own.
  function palettes(view) {
    const byError = mode.value === "error" && view.verdicts;
    const first = truth.objects.map((o, i) => byError && (o.scored && isLit(i + 1) ? OUTCOMES[verdictOf(view, i + 1).outcome] : REST));
    const second = view.objects.map((o, i) => {
      if (!isLit(o.follows ?? i + 1)) return REST;
      if (byError) return o.follows ? REST : FALSE;
      if (mode.value === "RGB") return null;
      return mode.value === "class" ? classColor(o.class) : o.color;
    });
    return [[null, ...first], [mode.value === "RGB" && isLit(0) ? null : REST, ...second]];
  }

  function paint({ view, geometry }, from, to) {
    const [first, second] = palettes(view);
    const [painted, own] = [geometry.attributes.color.array, view.arrays.owners];
    for (let point = from, at = 3 * from; point < to; point++, at += 3) {
      const color = first[owners[point]] || second[own[point]];
      // Height shades a flat colour, so that shapes stay readable.
      const shade = Math.min(1, 0.72 + (0.5 * (points[at + 2] - low.z)) / (high.z - low.z + 1e-6));
      for (let c = 0; c < 3; c++) painted[at + c] = color ? color[c] * Math.max(shade, 0.6) : colors[at + c];
    }
    geometry.attributes.color.needsUpdate = true;
    geometry.setDrawRange(from, to - from);
  }

  function arrows() {
    const later = Math.max(Number(scan.value), 1);
    const made = truth.objects.filter((o, i) => o.moved && isLit(i + 1) && o.centres[later] && o.centres[later - 1]).map((o) => {
      const [from, to] = [later - 1, later].map((index) => new THREE.Vector3(...o.centres[index]));
      const length = from.distanceTo(to);
      const arrow = new THREE.ArrowHelper(to.sub(from).normalize(), from, length, 0xffffff, Math.min(length, radius / 12), radius / 22);
      for (const part of arrow.children) Object.assign(part, { renderOrder: 1 }).material.depthTest = false;
      return arrow;
    });
    return new THREE.Group().add(new THREE.Group(), ...made);
  }

  function describe(view, owner) {
    if (!truth.objects[owner - 1].scored) return "not scored";
    const { outcome, ious, class: name } = verdictOf(view, owner);
    const why = outcome === "class" ? `class (taken for ${name})` : outcome;
    const each = ious.map((iou) => iou?.toFixed(2) ?? "-").join(", ");
    return element("span", {}, element("span", { className: outcome === "found" ? "" : "bad" }, `${outcome === "found" ? "✓" : "✕"} ${why}`), element("small", {}, ` IoU by scan ${each}`));
  }

  function pick(owner) {
    picked = owner || null;
    remember("object", picked ?? "");
    update();
  }

  function update() {
    const index = Number(scan.value);
    caption.textContent = truth.stages[index].name;
    ceiling.constant = low.z + ((high.z - low.z) * cut.value) / 100;
    stage.renderer.clippingPlanes = cut.value < 100 ? [ceiling] : [];
    for (const panel of views) {
      paint(panel, starts[index], starts[index + 1]);
      panel.scene.remove(panel.arrows).add((panel.arrows = arrows()));
    }
    const models = views.slice(1);
    const rows = truth.objects.map((object, i) => ({ key: i + 1, object })).filter(({ key }) => isListed(key));
    for (const row of rows) row.cells = [row.object.change, ...models.map(({ view }) => describe(view, row.key))];
    objectTable(["object", "change", ...models.map((panel) => panel.title)], rows, picked, pick);
    const keys = { error: [...Object.entries(OUTCOMES), ["false object", FALSE]], class: names.map((n) => [n, classColor(n)]) }[mode.value] ?? [];
    const own = picked && truth.objects[picked - 1];
    const chosen = own ? [element("b", {}, `${own.id} ${own.class}, ${own.change}. `), ...models.flatMap((p) => [`${p.title}: `, describe(p.view, picked), ". "])] : [];
    const help = `${ORBIT_HELP} Click an object to pick it. Arrows show what moved.`;
    viewer.querySelector(".legend").replaceChildren(...keys.map(([name, color]) => element("span", {}, swatch(color), name)), element("div", {}, ...(own ? chosen : [help])));
    stage.redraw();
  }

  // The nearest point within a few pixels of the click.
  function ownerAt(event, view) {
    const [width, height] = [event.target.clientWidth, event.target.clientHeight];
    const point = new THREE.Vector3();
    let [nearest, owner] = [1, 0];
    for (let i = starts[scan.value]; i < starts[Number(scan.value) + 1]; i++) {
      if (cut.value < 100 && points[3 * i + 2] > ceiling.constant) continue;
      point.fromArray(points, 3 * i).project(stage.camera);
      const gap = Math.hypot(((point.x + 1) * width) / 2 - event.offsetX, ((1 - point.y) * height) / 2 - event.offsetY);
      if (gap < 4 && Math.abs(point.z) < nearest) [nearest, owner] = [point.z, owners[i] || view.objects[view.arrays.owners[i] - 1]?.follows];
    }
    return owner;
  }

  return (view, index) => {
    const geometry = new THREE.BufferGeometry().setAttribute("position", position);
    geometry.setAttribute("color", new THREE.BufferAttribute(new Uint8Array(points.length), 3, true));
    geometry.boundingSphere = new THREE.Sphere(stage.controls.target.clone(), Infinity);
    const scene = new THREE.Scene().add(new THREE.Points(geometry, material));
    // The controls capture the pointer, so a click never reaches the canvas.
    stage.add(figures[index], scene).addEventListener("pointerdown", (down) => {
      const place = { target: down.target, offsetX: down.offsetX, offsetY: down.offsetY };
      const isClick = (up) => Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) < 3;
      addEventListener("pointerup", (up) => isClick(up) && pick(ownerAt(place, view)), { once: true });
    });
    views.push({ view, geometry, scene, title: titleOf(index) });
    update();
  };
});
