// Draws each element that carries a figure, and again whenever the figure changes.
{
  const drawn = new WeakMap();
  const draw = () => {
    for (const chart of document.querySelectorAll("[data-figure]")) {
      if (drawn.get(chart) === chart.dataset.figure) continue;
      drawn.set(chart, chart.dataset.figure);
      Plotly.react(chart, JSON.parse(chart.dataset.figure));
    }
  };
  document.addEventListener("refreshed", draw);
  draw();
}
