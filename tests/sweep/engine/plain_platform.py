"""A platform on which vLLM's CUDA wheel runs without its own kernels: on the CPU, or over the simulator."""

import os

if "TCGD_SIM" in os.environ:
    from vllm.platforms.cuda import NonNvmlCudaPlatform

    class Base(NonNvmlCudaPlatform):
        dist_backend = "gloo"

else:
    from vllm.platforms.cpu import CpuPlatform

    class Base(CpuPlatform):
        @classmethod
        def import_kernels(cls):
            pass

        @classmethod
        def check_and_update_config(cls, config):
            super().check_and_update_config(config)
            # Each worker would fill half of the machine's memory.
            config.cache_config.cpu_kvcache_space_bytes = 1 << 20


class Platform(Base):
    @classmethod
    def get_attn_backend_cls(cls, *args, **kwargs):
        return "plain_kernels.Backend"

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = f"plain_kernels.{cls.device_type.title()}Worker"
        config.compilation_config.custom_ops = ["none"]
        super().check_and_update_config(config)
