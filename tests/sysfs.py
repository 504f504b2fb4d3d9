"""Files as amdgpu and the kernel lay them out, under a folder of a test's own."""

ADDRESS = "0000:c5:00.0"


def put(root, files):
    for name, content in files.items():
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())


def add_card(root, files=None, address=ADDRESS, minor=128, version=110501):
    card = root / "sys/bus/pci/devices" / address
    put(
        card,
        {
            "vendor": "0x1002",
            "device": "0x1586",
            f"drm/renderD{minor}/dev": "226:0",
            **(files or {}),
        },
    )
    (node := root / f"sys/class/drm/renderD{minor}").mkdir(parents=True)
    (node / "device").symlink_to(card)
    nodes = {
        "0/properties": "cpu_cores_count 32\ngfx_target_version 0\ndrm_render_minor 0",
        f"{minor}/properties": f"gfx_target_version {version}\ndrm_render_minor {minor}",
    }
    put(root / "sys/class/kfd/kfd/topology/nodes", nodes)
    return card
