"""The TensorFlow operations that an exported graph may contain. It imports no TensorFlow."""

# Pure arithmetic that has been in TensorFlow since 1.x, and that converts to LiteRT's built-in
# operations. A server that is older than the exporter supports all of it, and a graph with no other
# operation cannot access files or call Python.
ALLOWED_OPS = frozenset(
    """Abs Add AddN AddV2 All Any ArgMax ArgMin Atan2 AvgPool BatchMatMulV2 BatchToSpaceND BiasAdd
    BroadcastArgs BroadcastTo Cast Ceil ConcatV2 Const Conv2D Conv2DBackpropInput Conv3D Cos Cumsum
    DecodeRaw DepthToSpace DepthwiseConv2dNative DivNoNan Einsum Elu EnsureShape Equal Erf Erfc Exp
    ExpandDims Expm1 Fill Floor FloorDiv FloorMod FusedBatchNormV3 GatherNd GatherV2 Greater
    GreaterEqual Identity IdentityN IsFinite IsNan LeakyRelu Less LessEqual Log Log1p LogicalAnd
    LogicalNot LogicalOr LogSoftmax MatMul Max MaxPool Maximum Mean Min Minimum MirrorPad Mul Neg
    NoOp NotEqual OneHot OnesLike Pack Pad PadV2 Placeholder PlaceholderWithDefault Pow Prod Range
    Rank RealDiv Reciprocal Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor ReverseV2 Round
    Rsqrt Select SelectV2 Selu Shape Sigmoid Sign Sin Size Slice Softmax Softplus Softsign
    SpaceToBatchND SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze StopGradient
    StridedSlice Sub Sum Tanh Tile TopKV2 Transpose Unpack ZerosLike""".split()  # noqa: SIM905
)
