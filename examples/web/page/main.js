// Shows what the worker reports. Training there keeps the page quick, and goes on in a hidden tab.

const job = await (await fetch("job.json", { cache: "no-store" })).json();
const rounds = JSON.parse(sessionStorage.getItem(job.server) ?? "[]");

const show = (id, text) => {
  document.getElementById(id).textContent = text;
};
const line = (label, key, color) => ({
  label,
  data: rounds,
  parsing: { xAxisKey: "round", yAxisKey: key },
  yAxisID: key,
  borderColor: color,
  backgroundColor: color,
});
const axis = (text, more) => ({ type: "linear", title: { display: true, text }, ...more });

const plot = new Chart("plot", {
  type: "line",
  data: {
    datasets: [
      line("Test accuracy of the shared model", "accuracy", "#2563eb"),
      line("Training loss in this tab", "loss", "#d97706"),
    ],
  },
  options: {
    animation: false,
    maintainAspectRatio: false,
    scales: {
      x: axis("Round", { ticks: { precision: 0 } }),
      accuracy: axis("Accuracy, %", { position: "left", min: 0, max: 100 }),
      loss: axis("Loss", { position: "right", min: 0, grid: { display: false } }),
    },
  },
});

function showRounds() {
  const last = rounds.at(-1);
  if (!last) return;
  show("round", `${last.round} of ${last.rounds}`);
  show("accuracy", `${last.accuracy.toFixed(1)}%`);
  show("traffic", `${(rounds.reduce((sum, { bytes }) => sum + bytes, 0) / 1e6).toFixed(1)} MB`);
  plot.update();
}

job.shard = sessionStorage.getItem("shard");
const worker = new Worker("worker.js", { type: "module", name: JSON.stringify(job) });
worker.onerror = (error) => show("status", `The worker has failed: ${error.message}`);
worker.onmessage = ({ data: { shard, status, result } }) => {
  if (shard) {
    sessionStorage.setItem("shard", shard);
    show("name", `tab-${shard}`);
  }
  if (status) show("status", status);
  if (!result) return;
  rounds.push(result);
  sessionStorage.setItem(job.server, JSON.stringify(rounds));
  showRounds();
};
showRounds();
