// One copy of plotly.js serves every figure on the page.
const page = (globalThis.workbenchPlotly ??= {});
page.loaded ??= new Promise((resolve) => (page.resolve = resolve));

// The kernel that was asked may have died before it answered.
const ASK_AGAIN_MS = 10000;

function askForPlotly(model) {
  if (page.Plotly || Date.now() - (page.askedAt ?? 0) < ASK_AGAIN_MS) return;
  page.askedAt = Date.now();
  model.send({ want: "plotly.js" });
}

function receivePlotly(message, buffers) {
  if (message.here !== "plotly.js" || page.Plotly) return;
  const module = { exports: {} };
  new Function("module", "define", new TextDecoder().decode(buffers[0]))(module);
  page.Plotly = module.exports;
  page.resolve();
}

function render({ model, el }) {
  const plot = el.appendChild(document.createElement("div"));
  plot.style.height = "100%";
  const note = Object.assign(el.appendChild(document.createElement("div")), { className: "wb-empty" });
  let isQueued = false;
  let isListening = false;

  // However many changes arrive before the next frame, only the last is drawn.
  async function draw() {
    note.textContent = model.get("note");
    note.hidden = !note.textContent;
    plot.hidden = !note.hidden;
    if (isQueued) return;
    isQueued = true;
    await page.loaded;
    await new Promise(requestAnimationFrame);
    isQueued = false;
    if (!model.get("figure_json") || !plot.clientWidth) return;
    const { data, layout } = JSON.parse(model.get("figure_json"));
    layout.font = { ...layout.font, color: getComputedStyle(el).color };
    Object.assign(layout, { width: plot.clientWidth, height: plot.clientHeight });
    const is3d = data.some((trace) => trace.type === "scatter3d");
    const modeBarButtons = [[is3d ? "resetCameraDefault3d" : "resetScale2d", "toImage"]];
    await page.Plotly.react(plot, data, layout, { displaylogo: false, modeBarButtons, typesetMath: false });
    if (isListening) return;
    isListening = true;
    plot.on("plotly_click", ({ points: [{ customdata }] }) => {
      if (typeof customdata === "string") model.send({ picked: customdata });
    });
  }

  model.on("msg:custom", receivePlotly);
  model.on("change:figure_json", draw);
  model.on("change:note", draw);
  const size = new ResizeObserver(draw);
  size.observe(el);
  const theme = new MutationObserver(draw);
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
  askForPlotly(model);
  const asking = setInterval(() => askForPlotly(model), 1000);
  page.loaded.then(() => clearInterval(asking));

  return () => {
    clearInterval(asking);
    size.disconnect();
    theme.disconnect();
    page.Plotly?.purge(plot);
  };
}

export default { render };
