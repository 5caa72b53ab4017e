// The demo's 784-200-10 classifier with one ReLU layer. A weight has a row for each output.

const PIXELS = 784;
const HIDDEN = 200;
const CLASSES = 10;
const BATCH = 64;

export async function readShard(url) {
  const bytes = new Uint8Array(await (await fetch(url)).arrayBuffer());
  const count = bytes.length / (PIXELS + 1);
  const images = Array.from({ length: count }, (_, index) =>
    Float32Array.from(bytes.subarray(index * PIXELS, (index + 1) * PIXELS), (byte) => byte / 255),
  );
  return { images, labels: bytes.subarray(count * PIXELS) };
}

function apply(weight, bias, input) {
  return bias.map((start, row) => {
    let sum = start;
    for (let i = 0, at = row * input.length; i < input.length; i++)
      sum += weight[at + i] * input[i];
    return sum;
  });
}

// `step` is the gradient at the layer's output, times the learning rate.
function descend(weight, bias, input, step) {
  step.forEach((size, row) => {
    if (size === 0) return;
    for (let i = 0, at = row * input.length; i < input.length; i++)
      weight[at + i] -= size * input[i];
    bias[row] -= size;
  });
}

function forward(weights, image) {
  const hidden = apply(weights["hidden.weight"], weights["hidden.bias"], image);
  const features = hidden.map((value) => Math.max(value, 0));
  return { features, scores: apply(weights["output.weight"], weights["output.bias"], features) };
}

function backward(weights, image, label, rate) {
  const { features, scores } = forward(weights, image);
  const highest = Math.max(...scores);
  const odds = scores.map((score) => Math.exp(score - highest));
  const total = odds.reduce((sum, odd) => sum + odd);
  // The gradient of the loss at the scores is their softmax, less one at the label.
  const step = odds.map((odd, index) => rate * (odd / total - (index === label ? 1 : 0)));
  const hiddenStep = features.map((feature, i) => {
    let sum = 0;
    for (let row = 0; feature > 0 && row < CLASSES; row++) {
      sum += step[row] * weights["output.weight"][row * HIDDEN + i];
    }
    return sum;
  });
  return { image, features, step, hiddenStep, loss: -Math.log(odds[label] / total) };
}

/** One epoch of SGD on the cross-entropy, in place. Yields each batch's mean loss. */
export function* trainBatches(weights, { images, labels }, learningRate) {
  const keys = images.map(() => Math.random());
  const order = [...images.keys()].sort((a, b) => keys[a] - keys[b]);
  for (let first = 0; first < order.length; first += BATCH) {
    const batch = order
      .slice(first, first + BATCH)
      .map((index) => backward(weights, images[index], labels[index], learningRate / BATCH));
    for (const { image, features, step, hiddenStep } of batch) {
      descend(weights["output.weight"], weights["output.bias"], features, step);
      descend(weights["hidden.weight"], weights["hidden.bias"], image, hiddenStep);
    }
    yield batch.reduce((sum, { loss }) => sum + loss, 0) / batch.length;
  }
}

export function accuracyOf(weights, { images, labels }) {
  const right = images.filter((image, index) => {
    const { scores } = forward(weights, image);
    return scores.indexOf(Math.max(...scores)) === labels[index];
  });
  return right.length / images.length;
}
