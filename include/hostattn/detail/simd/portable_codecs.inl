// The vector operations that only the codecs of the element types use.
