"""Operations on the faces of one image: align, crop, draw and mask."""
