"""A platform on which vLLM's official wheel, which is built for CUDA, runs a real engine on the CPU.

It is vLLM's own CPU platform. Triton interprets its kernels, and cpu_worker has the operators that the wheel lacks.
"""

from vllm.platforms.cpu import CpuPlatform


class Platform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        """The wheel has none for the CPU."""

    @classmethod
    def register_triton_kernel_overrides(cls):
        """Nor what these would call."""

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = "cpu_worker.Worker"
        config.kernel_config.enable_jit_warmup = False
        compilation = config.compilation_config
        compilation.custom_ops = ["none"]
        compilation.pass_config.fuse_act_quant = False
        # vLLM would compile in a simpler way than it does on a GPU, without its cache.
        mode, backend = compilation.mode, compilation.backend
        super().check_and_update_config(config)
        compilation.mode, compilation.backend, compilation.compile_sizes = mode, backend, []
