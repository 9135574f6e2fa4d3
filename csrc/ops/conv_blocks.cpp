// The CNN's blocks of convolution, max pool, batch norm and ReLU, as one call of those kernels.
// Each convolution normalises its input as it reads it, so normalised maps are never stored.
#include "jobs/conv_pool.h"
#include "ops/batch.h"
#include "ops/registry.h"

namespace catfast {
namespace {

// Each list holds this many tensors for a block. Parameters: the convolution's weight, and the
// norm's weight and bias. Buffers: its running mean, running variance and count of batches.
// Saved: the pooled map, its corners, and the norm's statistics.
constexpr int kInBlock = 3;

struct ConvBlock {
  ConvPoolLayer convolution;
  PoolNormLayer norm;
  Batch weight, output;
};

// The checked arguments that both directions share.
class ConvBlocks {
 public:
  const View pictures;
  const TensorList parameters;
  const View first{parameters.size() > 0 ? parameters.view(0, "the first weight") : pictures};
  Call call{pictures.device};
  std::vector<ConvBlock> blocks;

  ConvBlocks(const Tensor& input, const Tensor& mean, const Tensor& deviation,
             TensorList::Handles handles, bool training)
      : pictures(input, "pictures"), parameters(std::move(handles)) {
    CATFAST_REQUIRE(parameters.size() > 0 && parameters.size() % kInBlock == 0,
                    "parameters must be three for each block, got ", parameters.size());
    CATFAST_REQUIRE(!is_narrow(first.require_floating().dtype()),
                    "weights must be float32 or float64, got ", first.type->name);
    CATFAST_REQUIRE(pictures.sizes.rank == 4 && pictures.numel > 0 && pictures.is_contiguous(),
                    "pictures must be contiguous, of shape (N, H, W, C), got ", pictures.sizes);
    const auto number = [&](const View& view) {
      return like_first(view).require_one_element().input_buffer().get(0);
    };
    pixels_ = {number({mean, "mean"}), number({deviation, "deviation"}),
               pictures.type == &ElementType::of(Dtype::kUInt8)};
    pixels_.are_bytes ? pictures.require_device_of(first) : like_first(pictures);

    Batch batch{{pictures.sizes[0], pictures.sizes[3], pictures.sizes[1], pictures.sizes[2]}};
    blocks.reserve(parameters.size() / kInBlock);
    for (int64_t at = 0; at < parameters.size(); at += kInBlock) {
      ConvBlock& block = blocks.emplace_back(checked_block(batch, at, training));
      if (at == 0) block.convolution.input = pictures.data(), block.convolution.pixels = &pixels_;
      if (at > 0) block.convolution.norm = &(&block - 1)->norm;
      batch = block.output;
    }
  }

  View like_first(const View& view) const {
    return view.require_dtype(first.dtype()).require_device_of(first);
  }

  void connect(size_t index, const void* pooled, const void* corners, const void* statistics) {
    ConvBlock& block = blocks[index];
    block.convolution.corners = static_cast<uint8_t*>(const_cast<void*>(corners));
    block.norm.pooled = const_cast<void*>(pooled);
    block.norm.statistics = {const_cast<void*>(statistics), first.dtype()};
    if (index + 1 < blocks.size()) blocks[index + 1].convolution.input = pooled;
  }

 private:
  ConvBlock checked_block(const Batch& input, int64_t at, bool training) {
    const View weight = like_first(parameters.view(at, "a convolution's weight"));
    const ConvPoolLayer layer = checked_convolution(input, weight, call);
    const Batch output = Batch{{layer.images, layer.filters, layer.height, layer.width}}.pooled();
    const auto channels = [&](int64_t index, const char* name) {
      return per_channel(parameters.view(index, name), layer.filters, first).input_buffer();
    };
    PoolNormLayer norm{layer.images,
                       layer.height,
                       layer.width,
                       layer.filters,
                       layer.dtype,
                       training,
                       channels(at + 1, "a norm's weight"),
                       channels(at + 2, "a norm's bias")};
    norm.pools = false;
    CATFAST_REQUIRE(!training || norm.pixels() > 1,
                    "training needs more than one pooled value in each channel, got pictures of "
                    "shape ",
                    pictures.sizes);
    return {layer, norm, checked_batch(weight), output};
  }

  PixelScale pixels_;
};

// Returns the output, after the saved tensors in training.
std::vector<Tensor> conv_blocks(const Tensor& pictures, const Tensor& mean, const Tensor& deviation,
                                TensorList::Handles parameters, TensorList::Handles buffer_handles,
                                bool training, double momentum, double eps) {
  const TensorList buffers(std::move(buffer_handles));
  ConvBlocks chain(pictures, mean, deviation, std::move(parameters), training);
  CATFAST_REQUIRE(buffers.size() == chain.parameters.size(),
                  "buffers must be three for each block, got ", buffers.size());
  std::vector<std::array<Buffer, kInBlock>> running;
  for (const ConvBlock& block : chain.blocks) {
    const int64_t at = kInBlock * running.size(), channels = block.norm.channels;
    const View count = buffers.view(at + 2, "num_batches_tracked").require_device_of(chain.first);
    running.push_back(
        {per_channel(buffers.view(at, "running_mean"), channels, chain.first).output_buffer(),
         per_channel(buffers.view(at + 1, "running_var"), channels, chain.first).output_buffer(),
         count.require_dtype(Dtype::kInt64).require_one_element().output_buffer()});
  }

  Call& call = chain.call;
  const Dtype dtype = chain.first.dtype();
  std::vector<Tensor> results;
  for (size_t index = 0; index < chain.blocks.size(); ++index) {
    const ConvBlock& block = chain.blocks[index];
    const auto kept = [&](const Tensor& tensor) {
      return results.emplace_back(tensor).mutable_data_ptr();
    };
    const int64_t sizes[] = {2, block.norm.channels};
    void* const pooled = kept(block.output.empty(call, dtype));
    void* const corners = training ? kept(block.output.empty(call, Dtype::kUInt8)) : nullptr;
    chain.connect(
        index, pooled, corners,
        training ? kept(call.empty({sizes, 2}, dtype)) : call.scratch<double>(2 * sizes[1]));
    call.kernels().conv_pool({block.convolution, nullptr, pooled}, call);

    void* output = nullptr;
    if (index + 1 == chain.blocks.size()) output = kept(block.output.empty(call, dtype));
    const auto [running_mean, running_var, count] = running[index];
    call.kernels().pool_norm(
        {block.norm, nullptr, output, running_mean, running_var, momentum, eps}, call);
    *static_cast<int64_t*>(count.data) += training;
  }
  return training ? results : std::vector{results.back()};
}

// Returns the gradients by the parameters.
std::vector<Tensor> conv_blocks_backward(const Tensor& output_grad, const Tensor& pictures,
                                         const Tensor& mean, const Tensor& deviation,
                                         TensorList::Handles parameters,
                                         TensorList::Handles saved_handles) {
  const TensorList saved(std::move(saved_handles));
  ConvBlocks chain(pictures, mean, deviation, std::move(parameters), true);
  CATFAST_REQUIRE(saved.size() == chain.parameters.size(),
                  "saved must be three for each block, got ", saved.size());
  Call& call = chain.call;
  const Dtype dtype = chain.first.dtype();
  std::vector<Tensor> grads;
  for (size_t index = 0; index < chain.blocks.size(); ++index) {
    const ConvBlock& block = chain.blocks[index];
    const int64_t at = kInBlock * index;
    const View corners = saved.view(at + 1, "corners").require_device_of(chain.first);
    chain.connect(
        index, block.output.data_of(chain.like_first(saved.view(at, "pooled")), call),
        block.output.data_of(corners.require_dtype(Dtype::kUInt8), call),
        checked_statistics(chain.like_first(saved.view(at + 2, "statistics")), block.norm.channels)
            .data);
    grads.push_back(block.weight.empty(call, dtype));
    for (int i = 1; i < kInBlock; ++i)
      grads.push_back(call.empty({&block.norm.channels, 1}, dtype));
  }

  // Each norm turns the gradient of its output into that of its input, in place but for the last.
  const Batch& last = chain.blocks.back().output;
  const void* upstream = last.data_of(chain.like_first({output_grad, "output_grad"}), call);
  Tensor flowing = last.empty(call, dtype);
  for (int64_t index = chain.blocks.size() - 1; index >= 0; --index) {
    const ConvBlock& block = chain.blocks[index];
    const auto grad = [&](int i) { return grads[kInBlock * index + i].mutable_data_ptr(); };
    const Tensor pooled_grad = flowing;
    call.kernels().pool_norm_backward({block.norm,
                                       upstream,
                                       pooled_grad.mutable_data_ptr(),
                                       {grad(1), dtype},
                                       {grad(2), dtype},
                                       {call.scratch<double>(2 * block.norm.channels), dtype}},
                                      call);
    void* input_grad = nullptr;
    if (index > 0) {
      flowing = chain.blocks[index - 1].output.empty(call, dtype);
      upstream = input_grad = flowing.mutable_data_ptr();
    }
    call.kernels().conv_pool_backward(
        {block.convolution, pooled_grad.const_data_ptr(), input_grad, grad(0)}, call);
  }
  return grads;
}

}  // namespace

std::vector<Operator> conv_blocks_operators() {
  return {
      {"conv_blocks_forward(Tensor pictures, Tensor mean, Tensor deviation, Tensor[] parameters, "
       "Tensor(a!)[] buffers, bool training, float momentum, float eps) -> Tensor[]",
       TORCH_BOX(&conv_blocks), Serves::kCpu},
      {"conv_blocks_backward(Tensor output_grad, Tensor pictures, Tensor mean, Tensor deviation, "
       "Tensor[] parameters, Tensor[] saved) -> Tensor[]",
       TORCH_BOX(&conv_blocks_backward), Serves::kCpu},
  };
}

}  // namespace catfast
