#include "network.hpp"

#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace {

constexpr float momentum = 0.9F;

/// Row-major: result (rows x columns) = a * b, either of which may be stored transposed.
void multiply(const float* a, bool transpose_a, const float* b, bool transpose_b, float* result,
              int rows, int columns, int depth) {
  cblas_sgemm(CblasRowMajor, transpose_a ? CblasTrans : CblasNoTrans,
              transpose_b ? CblasTrans : CblasNoTrans, rows, columns, depth, 1, a,
              transpose_a ? rows : depth, b, transpose_b ? depth : columns, 0, result, columns);
}

std::span<float> row(std::vector<float>& matrix, std::size_t index, std::size_t width) {
  return std::span(matrix).subspan(index * width, width);
}

}  // namespace

Network::Network(unsigned seed) {
  openblas_set_num_threads(1);  // The ranks already fill the cores.
  std::mt19937 random(seed);
  int inputs = Dataset::pixels;
  for (const int outputs : {128, 128, Dataset::classes}) {
    std::normal_distribution<float> weight(0, std::sqrt(1.0F / static_cast<float>(inputs)));
    const std::size_t weights = parameters_.size();
    for (int i = 0; i < inputs * outputs; ++i) parameters_.push_back(weight(random));
    layers_.push_back({inputs, outputs, weights, parameters_.size(), {}});
    parameters_.resize(parameters_.size() + outputs);
    inputs = outputs;
  }
  gradient_.resize(parameters_.size());
  velocity_.resize(parameters_.size());
}

std::vector<float> Network::forward(const Dataset& data, std::span<const int> chosen) {
  const int batch = static_cast<int>(chosen.size());
  std::vector<float> values = data.rows(chosen);
  for (Layer& layer : layers_) {
    layer.input = std::move(values);
    values = std::vector<float>(chosen.size() * layer.outputs);
    multiply(layer.input.data(), false, &parameters_[layer.weights], false, values.data(), batch,
             layer.outputs, layer.inputs);
    const float floor = &layer == &layers_.back() ? -INFINITY : 0;
    for (int image = 0; image < batch; ++image) {
      const auto out = row(values, image, layer.outputs);
      std::transform(out.begin(), out.end(), &parameters_[layer.biases], out.begin(),
                     [&](float sum, float bias) { return std::max(sum + bias, floor); });
    }
  }
  return values;
}

int Network::count_correct(const Dataset& data, std::span<const int> chosen) {
  std::vector<float> scores = forward(data, chosen);
  int correct = 0;
  for (std::size_t image = 0; image < chosen.size(); ++image) {
    const auto own = row(scores, image, Dataset::classes);
    correct += std::ranges::max_element(own) - own.begin() == data.labels[chosen[image]] ? 1 : 0;
  }
  return correct;
}

float Network::backward(const Dataset& data, std::span<const int> chosen,
                        const GradientReady& ready) {
  const int batch = static_cast<int>(chosen.size());
  const float share = 1.0F / static_cast<float>(batch);
  std::vector<float> delta = forward(data, chosen);
  float loss = 0;
  for (int image = 0; image < batch; ++image) {
    const auto own = row(delta, image, Dataset::classes);
    const int label = data.labels[chosen[image]];
    const float top = std::ranges::max(own);
    loss += share * (top - own[label]);
    float total = 0;
    for (float& score : own) total += score = std::exp(score - top);
    loss += share * std::log(total);
    for (float& score : own) score *= share / total;
    own[label] -= share;
  }

  for (auto layer = layers_.rbegin(); layer != layers_.rend(); ++layer) {
    multiply(layer->input.data(), true, delta.data(), false, &gradient_[layer->weights],
             layer->inputs, layer->outputs, batch);
    float* const biases = &gradient_[layer->biases];
    std::fill_n(biases, layer->outputs, 0.0F);
    for (int image = 0; image < batch; ++image) {
      cblas_saxpy(layer->outputs, 1, row(delta, image, layer->outputs).data(), 1, biases, 1);
    }
    ready({layer->inputs,
           layer->outputs,
           {&gradient_[layer->weights], biases},
           {biases, biases + layer->outputs}});
    if (layer->weights == 0) break;

    std::vector<float> below(layer->input.size());
    multiply(delta.data(), false, &parameters_[layer->weights], true, below.data(), batch,
             layer->inputs, layer->outputs);
    for (std::size_t i = 0; i < below.size(); ++i) below[i] = layer->input[i] > 0 ? below[i] : 0;
    delta = std::move(below);
  }
  return loss;
}

void Network::step(float learning_rate) {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    velocity_[i] = momentum * velocity_[i] + gradient_[i];
    parameters_[i] -= learning_rate * velocity_[i];
  }
}
