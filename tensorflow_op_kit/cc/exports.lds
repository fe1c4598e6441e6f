/* Hides every C++ symbol, including the template instances that the standard library and
   TensorFlow mark visible, and the linker's own. What is left is the extern "C" interface. */
{
  local: _*;
};
