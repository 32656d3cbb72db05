// Scalar quantisers, which every back end shares.
#pragma once
