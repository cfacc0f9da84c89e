// Runs an image policy on recorded observations, and shows its Q-values.
import { loadAndCompile, loadLiteRt, Tensor } from "@litertjs/core";

const [modelInput, recordingInput, stepInput] = document.querySelectorAll("input");
const status = document.querySelector("[role=status]");
const runtime = loadLiteRt("node_modules/@litertjs/core/wasm/");
let model;

async function loadModel() {
  await runtime;
  model?.delete();
  model = undefined;
  const [file] = modelInput.files;
  if (file) model = await loadAndCompile(await file.bytes(), { accelerator: "wasm" });
}

async function predict(observation, shape) {
  const input = new Tensor(observation, shape);
  const outputs = await model.run("serving_default", { observation: input });
  const [qValues, [action]] = [await outputs.q_values.data(), await outputs.action.data()];
  // Tensors live in WebAssembly memory, which is not garbage collected.
  for (const tensor of [input, ...Object.values(outputs)]) tensor.delete();
  return { qValues, action };
}

function drawNewestFrame(observation, [, height, width, channelCount]) {
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const grey = observation[(pixel + 1) * channelCount - 1];
    image.data.set([grey, grey, grey, 255], 4 * pixel);
  }
  document.querySelector("canvas").getContext("2d").putImageData(image, 0, 0);
}

async function showStep() {
  const [recording] = recordingInput.files;
  if (!model || !recording) return;
  const [{ dtype, shape }] = model.signatures.serving_default.getInputDetails();
  if (dtype !== "uint8" || shape.length !== 4) {
    throw new Error(`The model's input must be uint8 images, received ${dtype} [${shape}].`);
  }
  const size = shape.reduce((product, length) => product * length);
  if (!recording.size || recording.size % size) {
    throw new Error(`Each observation must have ${size} bytes, received ${recording.size} in all.`);
  }
  stepInput.max = recording.size / size - 1;
  const step = stepInput.valueAsNumber;
  const observation = await recording.slice(step * size, (step + 1) * size).bytes();
  const { qValues, action } = await predict(observation, shape);

  drawNewestFrame(observation, shape);
  const table = document.querySelector("tbody");
  table.replaceChildren();
  for (const [index, value] of qValues.entries()) {
    const row = table.insertRow();
    row.classList.toggle("greedy", index === action);
    row.insertCell().textContent = index;
    row.insertCell().textContent = value.toFixed(5);
  }
  status.textContent = `Step ${step}: action ${action}`;
}

// Tasks run in order, so that a model is never deleted while it runs.
let queue = Promise.resolve();
function enqueueTask(task) {
  queue = queue.then(task).catch((error) => (status.textContent = error.message));
}

modelInput.addEventListener("change", () => enqueueTask(() => loadModel().then(showStep)));
recordingInput.addEventListener("change", () => enqueueTask(showStep));
stepInput.addEventListener("input", () => enqueueTask(showStep));
