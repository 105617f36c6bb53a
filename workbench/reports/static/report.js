// Unpacks plotly.js and the figures from the page itself, and draws each figure while it is near the screen.
// A WebGL figure that scrolls away is dropped, as a page has only a few contexts.
async function unpack(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

async function start() {
  const [library, figures] = await Promise.all([unpack("plotly-script"), unpack("figures").then(JSON.parse)]);
  document.head.appendChild(document.createElement("script")).textContent = library;
  const plots = [...document.querySelectorAll(".plot")];

  function draw(plot) {
    if (plot.data || !plot.clientWidth) return;
    const { data, layout } = structuredClone(figures[plot.dataset.figure]);
    layout.font = { ...layout.font, color: getComputedStyle(plot).color };
    plot.replaceChildren();
    const options = { displaylogo: false, responsive: true };
    if (!layout.scene) options.modeBarButtons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
    Plotly.newPlot(plot, data, layout, options);
  }

  function update({ target, isIntersecting }) {
    if (isIntersecting) draw(target);
    else if (target.data?.some((trace) => /gl$|3d$/.test(trace.type))) Plotly.purge(target);
  }

  const watcher = new IntersectionObserver((entries) => entries.forEach(update), { rootMargin: "1200px" });
  plots.forEach((plot) => watcher.observe(plot));
  addEventListener("beforeprint", () => plots.forEach(draw));
}

addEventListener("hashchange", openTarget);
openTarget();
start().catch((error) => {
  for (const plot of document.querySelectorAll(".plot")) plot.textContent = `The plot cannot be drawn: ${error}`;
});
