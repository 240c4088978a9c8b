"""The package's exceptions. Most stand for a status of the runtime."""


class Error(RuntimeError):
    """attnc refused or failed."""


class ArgumentError(Error, ValueError):
    """The caller passed something wrong. Nothing was launched."""


class BundleError(Error):
    """The bytes are not a bundle that this runtime can read."""


class NoKernelError(Error):
    """No kernel of the bundle suits the device or the arguments."""


class DeviceError(Error):
    """The device is absent, or its driver reported an error."""


class CompileError(Error):
    """The compiler refused a program, or could not be run. Holds its diagnostics."""
