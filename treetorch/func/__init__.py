"""`torch.func`'s transforms and JAX's `scan`, over any tree, with no registration.

They transform the tensors, and carry strings, numbers, functions and None past them.
"""

from ._gradients import grad, value_and_grad
from ._jacobians import hessian, jacfwd, jacrev
from ._products import jvp, vjp
from ._scan import scan
from ._vmap import vmap

__all__ = ["grad", "hessian", "jacfwd", "jacrev", "jvp", "scan", "value_and_grad", "vjp", "vmap"]
