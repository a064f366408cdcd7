"""A window for live images, based on Tk."""

import time
import tkinter
from collections import deque

from PIL import Image, ImageTk

from facespot.arrays import ImageArray


class Window:
    """Closing it, Escape or q clears `is_open`. Raises `tkinter.TclError` if there is no display."""

    def __init__(self, title: str) -> None:
        root = tkinter.Tk()
        self._root = root
        root.title(title)
        self._image_label = tkinter.Label(root, borderwidth=0)
        self._status_label = tkinter.Label(root, anchor="w")
        self._image_label.pack()
        self._status_label.pack(fill="x")
        self._max_size = int(0.9 * root.winfo_screenwidth()), int(0.85 * root.winfo_screenheight())
        self._frame_times: deque[float] = deque(maxlen=30)
        self._photo: ImageTk.PhotoImage | None = None
        self.is_open = True
        root.protocol("WM_DELETE_WINDOW", self._request_close)
        for key in ("<Escape>", "q"):
            root.bind(key, lambda _: self._request_close())

    def show_image(self, pixels: ImageArray, face_count: int) -> None:
        image = Image.fromarray(pixels)
        image.thumbnail(self._max_size, Image.Resampling.BILINEAR)
        photo = ImageTk.PhotoImage(image)
        self._image_label.configure(image=photo)
        self._photo = photo  # Tk displays it only while Python keeps a reference
        self._frame_times.append(time.monotonic())
        frame_rate = (len(self._frame_times) - 1) / max(self._frame_times[-1] - self._frame_times[0], 1e-3)
        noun = "face" if face_count == 1 else "faces"
        self._status_label.configure(text=f" {frame_rate:.0f} frames a second, {face_count} {noun}. Escape closes.")
        self._root.update()

    def close(self) -> None:
        self._photo = None
        self._root.destroy()

    def _request_close(self) -> None:
        self.is_open = False
