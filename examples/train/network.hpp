#pragma once

#include <functional>
#include <span>
#include <vector>

#include "dataset.hpp"

/// A multilayer perceptron with ReLU, softmax and momentum SGD. It knows nothing of ranks.
class Network {
 public:
  struct LayerGradient {
    int inputs;
    int outputs;
    std::span<float> weights;  // A row for each input.
    std::span<float> biases;
  };

  /// Told that a layer's gradient is final.
  using GradientReady = std::function<void(const LayerGradient&)>;

  explicit Network(unsigned seed);

  /// How many of the chosen images get the right class.
  int count_correct(const Dataset& data, std::span<const int> chosen);

  /// Computes the gradient of the chosen images' mean loss, last layer first. Returns that loss.
  float backward(const Dataset& data, std::span<const int> chosen, const GradientReady& ready);

  /// The number of parameters.
  std::size_t size() const { return parameters_.size(); }

  void step(float learning_rate);

 private:
  struct Layer {
    int inputs;
    int outputs;
    std::size_t weights;  // Offsets into the parameters.
    std::size_t biases;
    std::vector<float> input;  // Of the last forward pass.
  };

  /// Returns each image's scores for the classes.
  std::vector<float> forward(const Dataset& data, std::span<const int> chosen);

  std::vector<Layer> layers_;
  std::vector<float> parameters_;
  std::vector<float> gradient_;
  std::vector<float> velocity_;
};
