// What every page needs: files from the server or from inside the page, plots, and live parts.
"use strict";

function embedded(url) {
  return [...document.querySelectorAll("script[data-url]")].find((s) => s.dataset.url === url);
}

async function bytesOf(url) {
  const held = embedded(url);
  const response = await fetch(held ? `data:;base64,${held.textContent}` : url);
  if (held) return new Response(response.body.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  if (!response.ok) throw new Error(await response.text());
  return response.arrayBuffer();
}

async function library(name) {
  const url = `/static/${name}`;
  if (!embedded(url)) return url;
  return URL.createObjectURL(new Blob([await bytesOf(url)], { type: "text/javascript" }));
}

// Children that are strings become text, never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function drawPlots() {
  const plots = document.querySelectorAll(".plot");
  if (!plots.length) return;
  const src = await library("plotly.js");
  await new Promise((onload) => document.head.append(element("script", { src, onload })));
  for (const plot of plots) {
    const figures = JSON.parse(plot.querySelector("script").textContent);
    const [choice, area] = [plot.querySelector("select"), plot.querySelector("div")];
    const draw = () => {
      const { data, layout } = figures[choice?.selectedIndex ?? 0];
      return Plotly.react(area, data, layout, { responsive: true, displayModeBar: false });
    };
    choice?.addEventListener("change", draw);
    await draw();
  }
}

for (const live of document.querySelectorAll("[data-live]")) {
  setInterval(async () => {
    if (document.hidden || live.contains(document.activeElement)) return;
    const response = await fetch(live.dataset.live).catch(() => null);
    if (response?.ok) live.innerHTML = await response.text();
  }, 2000);
}

for (const form of document.querySelectorAll("form[data-busy]")) {
  form.addEventListener("submit", () => {
    Object.assign(form.querySelector("button"), { disabled: true, textContent: form.dataset.busy });
  });
}

drawPlots();
