"""Report the device code in files, trees and packages."""
