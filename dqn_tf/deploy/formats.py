"""Names of the output formats. The command line lists them without importing NumPy."""

EXPORT_FORMATS = ("savedmodel", "keras")
QUANTIZATION_MODES = ("none", "float16", "dynamic", "int8", "integer")
INTEGER_ACTIVATION_MODES = ("int8", "integer")
