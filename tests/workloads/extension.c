/* A Python module whose `call` calls back into Python. */
#include <Python.h>

static PyObject *extension_call(PyObject *module, PyObject *function)
{
    PyObject *result = PyObject_CallObject(function, NULL);
    __asm__ volatile("" ::: "memory");
    return result;
}

static PyMethodDef methods[] = { { "call", extension_call, METH_O }, { 0 } };
static PyModuleDef module = { PyModuleDef_HEAD_INIT, "extension", 0, -1, methods };

PyMODINIT_FUNC PyInit_extension(void) { return PyModule_Create(&module); }
