import av
import numpy as np
import pytest

from facespot.review.frame_reader import FrameIndex, FrameReader
from facespot.video.read import open_video


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"bf": "2"}),
        ("open-gop.mp4", "libx264", {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"}),
        ("a.mkv", "libx265", {"x265-params": "log-level=none", "preset": "ultrafast"}),
        ("a.webm", "libvpx-vp9", {"deadline": "realtime"}),
        ("a.avi", "libx264", {"bf": "2"}),
        ("b.avi", "mpeg4", {"bf": "2"}),
        ("c.avi", "mjpeg", {}),
        ("a.ts", "libx264", {"bf": "2"}),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.flv", "flv", {}),
        ("a.wmv", "wmv2", {}),
        ("a.ogv", "libvpx", {"deadline": "realtime"}),
    ],
)
def test_random_access_equals_sequential_decoding(tmp_path, astronaut, name, codec, options):
    path = tmp_path / name
    pixels = np.array(astronaut.image.resize((96, 64)))
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options | {"g": "7"}, width=96, height=64)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index in range(50):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(pixels, index, axis=1))))
        container.mux(stream.encode())
    with open_video(path) as video:
        expected = [frame.to_ndarray(format="rgb24") for frame in video.read_frames()]
    built_index = FrameIndex()
    list(built_index.build(path))
    built_index.save(tmp_path / "index.npz")
    frame_index = FrameIndex.load(tmp_path / "index.npz")
    assert len(frame_index.times) == len(expected) == 50
    assert len(frame_index.keyframe_indices) > 3

    reader = FrameReader(path, frame_index)
    for index in np.random.default_rng(0).permutation(50).tolist():
        assert np.array_equal(reader.read_frame(index).to_ndarray(format="rgb24"), expected[index]), index
    reader.close()

    reader = FrameReader(path, frame_index, cache_bytes=150_000)
    for index in reversed(range(50)):
        assert np.array_equal(reader.read_frame(index).to_ndarray(format="rgb24"), expected[index]), index
        reader.prefetch_before(index)
    reader.close()
