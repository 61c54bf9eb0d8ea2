// Spins in an inlined method of a template, then in a destructor that an exception runs.
#include "spin.h"

namespace shapes {
template <class T> struct Mesh {
    __attribute__((always_inline)) void refine(T length) { spin(length); KEEP_FRAME(); }
    DISTINCT ~Mesh() { spin(0.1); KEEP_FRAME(); }
};

DISTINCT void load() {
    Mesh<double> mesh;
    mesh.refine(0.1);
    throw 1;
}
}

int main() {
    try {
        shapes::load();
    } catch (int) {
    }
}
