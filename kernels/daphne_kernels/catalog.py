"""The host's kernels, in the order in which they are asked. The reference follows them.

An entry is the name that a hint gives, and where the kernel is. It is imported on first use.
A number may follow: a single call whose operands all have fewer cells does not even import it.
"""

FEWEST_IN_LINES = 1 << 16  # cells, from which a generated norm or softmax repays compiling

KERNELS: dict[str, list[tuple[str, str] | tuple[str, str, int]]] = {
    "conv2d": [
        ("depthwise", "simd.conv.depthwise.kernel:Depthwise.forward"),
        ("sparse", "simd.conv.skip_zeros.kernel:SkipZeros.forward"),
        ("regions", "simd.conv.regions.kernel:Regions.forward"),
        ("winograd", "simd.conv.winograd.kernel:Winograd.forward"),
        ("product", "simd.matmul.calls:forward"),
        ("direct", "simd.conv.direct.kernel:Direct.forward"),
        ("im2col", "threaded.im2col:forward"),
    ],
    "conv2d_backward_data": [
        ("depthwise", "simd.conv.depthwise.kernel:Depthwise.backward_data"),
        ("sparse", "simd.conv.skip_zeros.kernel:SkipZeros.backward_data"),
        ("winograd", "simd.conv.winograd.kernel:Winograd.backward_data"),
        ("product", "simd.matmul.calls:backward_data"),
        ("direct", "simd.conv.direct.kernel:Direct.backward_data"),
        ("im2col", "threaded.im2col:backward_data"),
    ],
    "conv2d_backward_filter": [
        ("depthwise", "simd.conv.depthwise.kernel:DepthwiseFilter.backward_filter"),
        ("sparse", "simd.conv.filter_gradient.kernel:SkipZeros.backward_filter"),
        ("winograd", "simd.conv.filter_gradient.kernel:Winograd.backward_filter"),
        ("product", "simd.matmul.calls:backward_filter"),
        ("direct", "simd.conv.filter_gradient.kernel:Direct.backward_filter"),
        ("im2col", "threaded.im2col:backward_filter"),
    ],
    "fused_conv2d": [
        ("depthwise", "simd.windows.kernel:fused_conv2d"),
        ("winograd", "simd.conv.winograd.channels_last.kernel:fused_conv2d"),
        ("product", "simd.matmul.layers:fused_conv2d"),
    ],
    "max_pool2d": [("generated", "simd.pooling.kernel:max_pool2d")],
    "max_pool2d_backward": [("generated", "simd.pooling.kernel:max_pool2d_backward")],
    "avg_pool2d": [("generated", "simd.pooling.kernel:avg_pool2d")],
    "avg_pool2d_backward": [("generated", "simd.pooling.kernel:avg_pool2d_backward")],
    "max_pool2d_channels_last": [("generated", "simd.windows.kernel:max_pool2d")],
    "avg_pool2d_channels_last": [("generated", "simd.windows.kernel:avg_pool2d")],
    "relu": [("generated", "simd.channels.kernel:relu")],
    "relu_backward": [("generated", "simd.channels.kernel:relu_backward")],
    "bias_add": [("generated", "simd.channels.kernel:bias_add")],
    "bias_backward": [("generated", "simd.channels.kernel:bias_backward", 1 << 16)],
    "batch_norm2d": [("generated", "simd.channels.kernel:batch_norm2d")],
    "batch_norm2d_train": [("generated", "simd.channels.kernel:batch_norm2d_train")],
    "batch_norm2d_backward": [("generated", "simd.channels.kernel:batch_norm2d_backward")],
    "batch_norm2d_moments": [("generated", "simd.channels.kernel:batch_norm2d_moments")],
    "group_norm_backward": [("generated", "simd.channels.group_kernel:group_norm_backward")],
    "chain": [("generated", "simd.channels.kernel:chain")],
    "resample": [("generated", "simd.resampling.kernel:resample")],
    "optimizer_step": [("generated", "simd.optimizers.kernel:step")],
    "fuse": [("fused", "simd.fused.kernel:fuse")],
    "total": [("generated", "simd.fused.lone:total")],
    "mean": [("generated", "simd.fused.lone:mean")],
    "fused_linear": [("product", "simd.matmul.layers:fused_linear")],
    "linear": [("product", "simd.matmul.calls:linear")],
    "matmul": [("product", "simd.matmul.calls:matmul"), ("blocks", "threaded.products:matmul")],
    "batched_matmul": [
        ("product", "simd.matmul.batched:batched_matmul"),
        ("blocks", "threaded.products:batched_matmul"),
    ],
    "affine": [("blocks", "threaded.products:affine")],
    "exp": [("generated", "simd.fused.lone:exp")],
    "ln": [("generated", "simd.fused.lone:ln")],
    "tanh": [("generated", "simd.fused.lone:tanh")],
    **{
        name: [("generated", f"simd.fused.lone:{name}")]
        for name in (
            *("sigmoid", "silu", "silu_slope", "erf", "gelu", "gelu_slope"),
            *("gelu_tanh", "gelu_tanh_slope", "hardsigmoid", "hardswish", "leaky_relu", "clip"),
        )
    },
    **{
        name: [("generated", f"simd.lines.kernel:{name}", FEWEST_IN_LINES)]
        for name in (
            *("normalize", "normalize_backward", "normalize_backward_gamma"),
            *("softmax", "softmax_backward", "log_softmax", "log_softmax_backward"),
            *("cross_entropy", "cross_entropy_backward", "attention_weights", "additive_mask"),
        )
    },
    "attention": [("generated", "simd.attention.kernel:attention", 1 << 10)],
    "whole_numbers": [("generated", "simd.fused.lone:whole_numbers", FEWEST_IN_LINES)],
    "bind_rows": [("append", "appending:rows"), ("generated", "simd.copies:bind_rows")],
    "bind_columns": [("append", "appending:columns"), ("generated", "simd.copies:bind_columns")],
    "permute": [("generated", "simd.copies:permute")],
    "expand": [("generated", "simd.copies:expand")],
    "embedding": [("generated", "simd.copies:embedding")],
}
