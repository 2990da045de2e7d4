// A clip's frames with projected boxes, above the world, in which each box leaves a trail.
"use strict";

const NEAR = 0.05;

startViewer(async (three, truth) => {
  const { THREE } = three;
  const pictures = await Promise.all(truth.frames.map((_, i) => createImageBitmap(new Blob([truth.arrays[i]]))));
  const vector = (values) => new THREE.Vector3(...values);
  const eyes = truth.frames.map(({ pose }) => vector(pose.slice(0, 3).map((row) => row[3])));
  const corners = truth.frames.flatMap((frame) => frame.boxes.flatMap((box) => box.world));
  const bounds = new THREE.Box3().setFromPoints([...eyes, ...corners.map(vector)]).getBoundingSphere(new THREE.Sphere());
  // The world is the first camera's, so up is read from the boxes, whose own y points down.
  const up = corners.length ? vector(corners[0]).sub(vector(corners[3])).normalize() : vector([0, -1, 0]);
  const from = vector([0, 0, -0.5]).add(up);
  const stage = new Stage(three, bounds.center, 0.85 * bounds.radius || 1, up.toArray(), from.toArray());
  const colorOf = new Map(truth.objects.map((object) => [object.id, object.color]));
  const views = [];
  let picked = settings.get("object") ? Number(settings.get("object")) : null;
  let timer = null;

  const frame = slider("frame", "Frame", truth.frames.length - 1, truth.frames.length - 1, update);
  const caption = element("output", { className: "muted" });
  const play = element("button", { onclick: toggle }, "Play");
  frame.after(caption);
  viewer.querySelector(".controls").prepend(play);
  viewer.querySelector(".legend").textContent = `Each box leaves a trail of its earlier frames; a steady box leaves none. ${ORBIT_HELP}`;

  function toggle() {
    const advance = () => {
      frame.value = (Number(frame.value) + 1) % truth.frames.length;
      update();
    };
    timer = timer ? clearInterval(timer) : setInterval(advance, 150);
    play.textContent = timer ? "Pause" : "Play";
  }

  const shown = (view, index) => view.frames[index].boxes.filter((box) => picked === null || box.id === picked);

  function drawFrame({ view, canvas }, index) {
    const { size, intrinsics: K } = truth.frames[index];
    const zoom = 640 / size[0];
    const pen = Object.assign(canvas, { width: 640, height: Math.round(size[1] * zoom) }).getContext("2d");
    pen.drawImage(pictures[index], 0, 0, canvas.width, canvas.height);
    const pixel = ({ x, y, z }) => [0, 1].map((row) => zoom * ((K[row][0] * x + K[row][1] * y) / z + K[row][2]));
    for (const box of shown(view, index)) {
      const path = new Path2D();
      for (const edge of truth.edges) {
        const [near, far] = edge.map((corner) => vector(box.camera[corner])).sort((a, b) => a.z - b.z);
        if (far.z < NEAR) continue;
        if (near.z < NEAR) near.lerp(far, (NEAR - near.z) / (far.z - near.z));
        path.moveTo(...pixel(near));
        path.lineTo(...pixel(far));
      }
      Object.assign(pen, { strokeStyle: "#000a", lineWidth: 4.5 }).stroke(path);
      Object.assign(pen, { strokeStyle: `rgb(${colorOf.get(box.id)})`, lineWidth: 2.5 }).stroke(path);
      const place = pixel(vector(box.camera[0]).lerp(vector(box.camera[6]), 0.5));
      Object.assign(pen, { font: "600 17px system-ui", strokeStyle: "#000", lineWidth: 3 }).strokeText(box.id, ...place);
      Object.assign(pen, { fillStyle: "#fff" }).fillText(box.id, ...place);
    }
  }

  function drawWorld({ view, lines }, index) {
    const [places, colors] = [[], []];
    const add = (a, b, color) => places.push(...a, ...b) && colors.push(...color, ...color);
    for (let earlier = Math.max(index - 30, 0); earlier <= index; earlier++) {
      for (const box of shown(view, earlier)) {
        const color = colorOf.get(box.id).map((value) => (earlier === index ? value / 220 : 0.08 + value / 700));
        for (const [a, b] of truth.edges) add(box.world[a], box.world[b], color);
      }
      if (earlier) add(eyes[earlier - 1].toArray(), eyes[earlier].toArray(), [1, 1, 1]);
    }
    const pose = new THREE.Matrix4().set(...truth.frames[index].pose.flat());
    const rim = [[-4, -3], [4, -3], [4, 3], [-4, 3]].map(([x, y]) => vector([x, y, 6]).multiplyScalar(bounds.radius / 70).applyMatrix4(pose).toArray());
    for (const [i, corner] of rim.entries()) for (const end of [eyes[index].toArray(), rim.at(i - 1)]) add(corner, end, [1, 1, 1]);
    lines.geometry.dispose();
    lines.geometry = new THREE.BufferGeometry()
      .setAttribute("position", new THREE.Float32BufferAttribute(places, 3))
      .setAttribute("color", new THREE.Float32BufferAttribute(colors, 3));
  }

  function describe({ view }, id, panel) {
    const own = view.objects.find((object) => object.id === id);
    if (!own) return "not detected";
    const jitter = own.jitter === null ? "one frame" : `Var_v ${own.jitter.toFixed(3)} m`;
    return panel ? `${jitter}, mean IoU ${own.iou.toFixed(2)}` : jitter;
  }

  function pick(id) {
    picked = id;
    remember("object", id ?? "");
    update();
  }

  function update() {
    const index = Number(frame.value);
    caption.textContent = `${index + 1} of ${truth.frames.length}`;
    for (const panel of views) {
      drawFrame(panel, index);
      drawWorld(panel, index);
    }
    const rows = truth.objects.map((object) => ({ key: object.id, object, cells: views.map((panel, i) => describe(panel, object.id, i)) }));
    objectTable(["object", ...views.map((panel) => panel.title)], rows, picked, pick);
    stage.redraw();
  }

  return (view, index) => {
    const canvas = element("canvas", { role: "img", ariaLabel: `The frame with the boxes of ${titleOf(index)}` });
    const lines = new THREE.LineSegments(undefined, new THREE.LineBasicMaterial({ vertexColors: true, depthTest: false }));
    figures[index].append(canvas);
    stage.add(figures[index], new THREE.Scene().add(lines));
    views.push({ view, canvas, lines, title: titleOf(index) });
    update();
  };
});
