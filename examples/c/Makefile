# For a qccl that is not in a system directory, set PKG_CONFIG_PATH to PREFIX/lib/pkgconfig.
PACKAGES = qccl-mpi zlib
CFLAGS = -O3 -Wall -Wextra -pedantic

train: train.c
	$(CC) -std=c99 $(CFLAGS) -o $@ $< $$(pkg-config --cflags --libs $(PACKAGES)) -lm
